"""The policy and its values: on a map, on a slice of a table of bins, or state by state."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from epochq.plants.maps import GOAL, MOVES, PIT, START, WALL
from epochq.plot.style import BLUE, GREY, INK, ORANGE, RED, UNKNOWN, dress, plain, say
from epochq.store.folder import SavedRun

_VALUES = colormaps["YlGnBu"].with_extremes(bad=UNKNOWN)
_FEW_ACTIONS = (BLUE, ORANGE, "#3d9b63", RED, "#8a63b8", "#8c6239", "#d873b0", "#22a7b8", "#b5b02a", INK)
_MAP_POINTS = 470
_MOST_ARROWS = 5000
_MOST_MARKS = 500
_MOST_STATES = 20_000


def draw_policy(panel: SubFigure, run: SavedRun, readings: NDArray[Any]) -> None:
    """`readings` is a sample of where the plant has been."""
    if run.layout:
        _draw_map(panel.subplots(), run)
    elif not np.isfinite(run.policy.values).any():
        axes = panel.subplots()
        dress(axes, "Policy")
        say(axes, "nothing is learned yet")
    elif len(run.policy.edges) > 1:
        _draw_slice(panel, run, readings)
    else:
        _draw_states(panel.subplots(), run)


def _draw_map(axes: Axes, run: SavedRun) -> None:
    cells = np.frombuffer("".join(run.layout).encode(), "S1").reshape(len(run.layout), -1)
    values = np.where(
        np.isin(cells, [mark.encode() for mark in (WALL, GOAL, PIT)]),
        np.nan,
        run.policy.values.reshape(cells.shape),
    )
    known, crisp = np.isfinite(values), "nearest" if cells.size < 500**2 else "auto"
    image = axes.imshow(values, cmap=_VALUES, interpolation=crisp)
    walls = np.ma.masked_where(cells != WALL.encode(), np.zeros(cells.shape, np.uint8))
    axes.imshow(walls, cmap=ListedColormap(["#4b5563"]), interpolation=crisp)
    cell_points = _MAP_POINTS / max(cells.shape)
    if known.any():
        _colour_bar(axes, image, "value")
    if 0 < known.sum() <= _MOST_ARROWS and cell_points > 3:
        rows, columns = np.nonzero(known)
        down, right = 0.5 * np.array(list(MOVES.values()))[run.policy.actions[known.ravel()]].T
        shades = np.where(np.asarray(image.norm(values[known])) > 0.55, "white", INK).tolist()
        scale: dict[str, Any] = {
            "angles": "xy",
            "scale_units": "xy",
            "scale": 1,
            "units": "xy",
            "width": 0.05,
        }
        axes.quiver(columns, rows, right, down, color=shades, pivot="middle", headwidth=4.5, **scale)
    for mark, shape, colour in (
        (START, "s", "none"),
        (GOAL, "*", ORANGE),
        (PIT, "X", RED),
    ):
        rows, columns = np.nonzero(cells == mark.encode())
        if 0 < len(rows) <= _MOST_ARROWS:
            size = max(0.8 * min(cell_points, 60), 8) ** 2
            edge = ORANGE if mark == START else colour
            axes.scatter(
                columns,
                rows,
                size,
                colour,
                marker=shape,
                edgecolors=edge,
                linewidths=2,
                clip_on=False,
            )
    dress(axes, "Policy and value", "box: start    star: goal    light grey: not known", grid=False)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _draw_slice(panel: SubFigure, run: SavedRun, readings: NDArray[Any]) -> None:
    """The two sensors that matter most to the action, with the others at their usual values."""
    edges = run.policy.edges
    shape = tuple(len(axis) + 1 for axis in edges)
    actions, values = run.policy.actions.reshape(shape), run.policy.values.reshape(shape)
    known = np.isfinite(values)
    across, up = sorted(sorted(range(len(shape)), key=lambda axis: _sway(actions, known, axis))[-2:])
    usual = [size // 2 for size in shape]
    if len(readings):
        middles = zip(edges, np.median(readings, axis=0), strict=True)
        usual = [int(np.searchsorted(axis, middle, "right")) for axis, middle in middles]
    cut = tuple(slice(None) if axis in (across, up) else usual[axis] for axis in range(len(shape)))
    x, y = _cell_bounds(edges[across]), _cell_bounds(edges[up])
    left, right = panel.subplots(1, 2)
    chosen = np.ma.masked_where(~known[cut], actions[cut]).T
    _action_bar(left, left.pcolormesh(x, y, chosen, rasterized=True, **_action_colours(run)), run)
    _colour_bar(right, right.pcolormesh(x, y, values[cut].T, cmap=_VALUES, rasterized=True))
    for axes, title in ((left, "Policy"), (right, "Value")):
        dress(axes, title, _axis_name(run, across), _axis_name(run, up), grid=False)
    others = [axis for axis in range(len(shape)) if axis not in (across, up)]
    held = [f"{run.manifest.readings[axis]} {_bin_name(edges[axis], usual[axis])}" for axis in others]
    notes = [f"with {', '.join(held)}"] * bool(held) + ["grey: not known"] * (not known[cut].all())
    panel.supxlabel(plain("; ".join(notes)), fontsize=9, color=GREY, wrap=True)


def _draw_states(axes: Axes, run: SavedRun) -> None:
    policy = run.policy
    states = np.flatnonzero(np.isfinite(policy.values))
    states = states[:: 1 + len(states) // _MOST_STATES]
    places: NDArray[Any] = states
    if policy.edges:
        bounds = _cell_bounds(policy.edges[0])
        places = (bounds[states] + bounds[states + 1]) / 2
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    size = 50 if len(states) < _MOST_MARKS / 5 else 16 if len(states) < 4 * _MOST_MARKS else 4
    dots = axes.scatter(
        places, policy.values[states], size, policy.actions[states], linewidths=0, **_action_colours(run)
    )
    _action_bar(axes, dots, run)
    dress(axes, "Policy and value", _axis_name(run, 0), "value")


def _sway(actions: NDArray[Any], known: NDArray[np.bool_], axis: int) -> float:
    """How far a sensor decides the action: the share of lines along it on which the known action changes."""
    lowest = actions.min(axis, where=known, initial=np.iinfo(actions.dtype).max)
    return float(np.mean(actions.max(axis, where=known, initial=0) > lowest))


def _cell_bounds(edges: tuple[float, ...]) -> NDArray[np.float64]:
    """The outer bins have no end, so they are drawn as wide as their neighbours."""
    finite = np.clip(edges, -1e100, 1e100)
    if len(edges) < 2:
        return np.array([finite[0] - 1, finite[0], finite[0] + 1] if edges else [-1.0, 1.0])
    return np.array([2 * finite[0] - finite[1], *finite, 2 * finite[-1] - finite[-2]])


def _bin_name(edges: tuple[float, ...], index: int) -> str:
    low, high = (-math.inf, *edges, math.inf)[index : index + 2]
    return f"{low:.3g} to {high:.3g}"


def _axis_name(run: SavedRun, axis: int) -> str:
    name, unit = run.manifest.readings[axis], run.manifest.units[axis]
    return f"{name} ({unit})" if unit else name


def _action_colours(run: SavedRun) -> dict[str, Any]:
    count = run.manifest.table["actions"]
    colours: Colormap = (
        ListedColormap(_FEW_ACTIONS[:count]) if count <= len(_FEW_ACTIONS) else colormaps["turbo"]
    )
    return {"cmap": colours.with_extremes(bad=UNKNOWN), "vmin": -0.5, "vmax": count - 0.5}


def _action_bar(axes: Axes, shown: ScalarMappable, run: SavedRun) -> None:
    count, manifest = run.manifest.table["actions"], run.manifest
    names = manifest.action_names or [
        ", ".join(f"{v:g}" for v in values) for values in manifest.action_values
    ]
    bar = _colour_bar(axes, shown, "" if names else "action")
    if count <= 2 * len(_FEW_ACTIONS):
        bar.set_yticks(range(count), [plain(name[:20]) for name in names] if len(names) == count else None)


def _colour_bar(axes: Axes, shown: ScalarMappable, label: str = "") -> Axes:
    narrow = not isinstance(shown, PathCollection)
    bar = axes.figure.colorbar(shown, cax=axes.inset_axes((1.02, 0, 0.03 if narrow else 0.012, 1))).ax
    bar.spines[:].set_visible(False)
    bar.tick_params(length=0, labelsize=9, labelcolor=GREY)
    bar.set_ylabel(label, color=GREY)
    return bar
