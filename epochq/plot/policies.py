"""The policy and its values: on a map, on a slice through the sensors, or state by state."""

import math
from bisect import bisect_right
from collections.abc import Sequence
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

from epochq.controller.policy import Policy, TablePolicy
from epochq.plants.maps import GOAL, MOVES, PIT, START, WALL
from epochq.plot.style import BLUE, GREY, INK, ORANGE, RED, UNKNOWN, dress, plain, say
from epochq.slices import cell_edges, plane, thinned
from epochq.store.folder import SavedRun
from epochq.store.policies import OwnPolicy

_VALUES = colormaps["YlGnBu"].with_extremes(bad=UNKNOWN)
_FEW_ACTIONS = (BLUE, ORANGE, "#3d9b63", RED, "#8a63b8", "#8c6239", "#d873b0", "#22a7b8", "#b5b02a", INK)
_MAP_POINTS = 470
_MOST_ARROWS = 5000
_MOST_MARKS = 500
_MOST_STATES = 20_000
_MOST_CELLS = 500
_LINES = 256


def draw_policy(panel: SubFigure, run: SavedRun, readings: NDArray[Any]) -> None:
    """`readings` is a sample of where the plant has been."""
    own = isinstance(run.policy, OwnPolicy)
    readings = readings if len(readings) else np.zeros((1, readings.shape[1]))
    if run.layout and not own:
        _draw_map(panel.subplots(), run)
    elif own or not run.policy.learned:
        axes = panel.subplots()
        dress(axes, "Policy")
        say(axes, "it is the learner's own code, and is not stored" if own else "nothing is learned yet")
    elif readings.shape[1] > 1:
        _draw_slice(panel, run, readings)
    else:
        _draw_states(panel.subplots(), run, readings)


def _survey(policy: Policy, observations: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The actions, NaN where none is known, and the values. Of actuator values, the first is shown."""
    actions, values = policy.survey(observations)
    shown = actions[:, 0] if actions.ndim > 1 else actions
    # Another kind may act well and have no values.
    return np.where(np.isnan(values) & isinstance(policy, TablePolicy), np.nan, shown), values


def _draw_map(axes: Axes, run: SavedRun) -> None:
    cells = np.frombuffer("".join(run.layout).encode(), "S1").reshape(len(run.layout), -1)
    actions, values = run.policy.survey(np.arange(cells.size))
    values = np.where(
        np.isin(cells, [mark.encode() for mark in (WALL, GOAL, PIT)]),
        np.nan,
        values.reshape(cells.shape),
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
        down, right = 0.5 * np.array(list(MOVES.values()))[actions[known.ravel()]].T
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
    edges, usual = cell_edges(run.policy, readings), np.median(readings, axis=0)
    cuts = [thinned(axis, _MOST_CELLS) for axis in edges]
    sways = _sways(run.policy, [middles for _, middles in cuts])
    across, up = sorted(sorted(range(len(edges)), key=sways.__getitem__)[-2:])
    cells = plane(usual, {axis: cuts[axis][1] for axis in (across, up)})
    actions, values = (
        it.reshape(cells.shape[:2]) for it in _survey(run.policy, cells.reshape(-1, len(edges)))
    )
    x, y = _cell_bounds(cuts[across][0]), _cell_bounds(cuts[up][0])
    left, right = panel.subplots(1, 2)
    smooth = _is_smooth(run, usual)
    _action_bar(
        left, left.pcolormesh(x, y, actions, rasterized=True, **_action_colours(run, smooth)), run, smooth
    )
    _colour_bar(right, right.pcolormesh(x, y, values, cmap=_VALUES, rasterized=True))
    for axes, title in ((left, "Policy"), (right, "Value")):
        dress(axes, title, _axis_name(run, across), _axis_name(run, up), grid=False)
    others = [axis for axis in range(len(edges)) if axis not in (across, up)]
    held = [f"{run.manifest.readings[axis]} {_bin_name(edges[axis], usual[axis])}" for axis in others]
    notes = [f"with {', '.join(held)}"] * bool(held) + ["grey: not known"] * bool(np.isnan(values).any())
    panel.supxlabel(plain("; ".join(notes)), fontsize=9, color=GREY, wrap=True)


def _draw_states(axes: Axes, run: SavedRun, readings: NDArray[Any]) -> None:
    places = observations = np.arange(run.manifest.table["states"])
    if len(places):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    else:
        edges, middles = thinned(cell_edges(run.policy, readings)[0], _MOST_STATES)
        bounds = _cell_bounds(edges)
        places, observations = (bounds[:-1] + bounds[1:]) / 2, middles[:, None]
    actions, values = _survey(run.policy, observations)
    valued, smooth = np.isfinite(values).any(), _is_smooth(run, observations[0])
    known = np.flatnonzero(np.isfinite(actions))
    known = known[:: 1 + len(known) // _MOST_STATES]
    size = 50 if len(known) < _MOST_MARKS / 5 else 16 if len(known) < 4 * _MOST_MARKS else 4
    heights = (values if valued else actions)[known]
    dots = axes.scatter(
        places[known], heights, size, actions[known], linewidths=0, **_action_colours(run, smooth)
    )
    _action_bar(axes, dots, run, smooth)
    dress(axes, "Policy and value", _axis_name(run, 0), "value" if valued else "action")


def _sways(policy: Policy, middles: list[NDArray[Any]]) -> list[float]:
    """How far each sensor decides the action: the spread of the known actions, on lines along it."""
    rng, sways = np.random.default_rng(0), []
    starts = np.column_stack([rng.choice(readings, _LINES) for readings in middles])
    for sensor, readings in enumerate(middles):
        lines = starts[:, None].repeat(len(readings), 1)
        lines[..., sensor] = readings
        actions = _survey(policy, lines.reshape(-1, len(middles)))[0].reshape(_LINES, -1)
        sways.append(float(np.nansum(np.fmax.reduce(actions, 1) - np.fmin.reduce(actions, 1))))
    return sways


def _is_smooth(run: SavedRun, observation: NDArray[Any]) -> bool:
    return bool(run.policy.survey(observation[None])[0].ndim > 1)


def _cell_bounds(edges: Sequence[float]) -> NDArray[np.float64]:
    """The outer bins have no end, so they are drawn as wide as their neighbours."""
    finite = np.clip(edges, -1e100, 1e100)
    if len(edges) < 2:
        return np.array([finite[0] - 1, finite[0], finite[0] + 1] if edges else [-1.0, 1.0])
    return np.array([2 * finite[0] - finite[1], *finite, 2 * finite[-1] - finite[-2]])


def _bin_name(edges: tuple[float, ...], reading: float) -> str:
    index = bisect_right(edges, reading)
    low, high = (-math.inf, *edges, math.inf)[index : index + 2]
    return f"{low:.3g} to {high:.3g}"


def _axis_name(run: SavedRun, axis: int) -> str:
    name, unit = run.manifest.readings[axis], run.manifest.units[axis]
    return f"{name} ({unit})" if unit else name


def _action_colours(run: SavedRun, smooth: bool) -> dict[str, Any]:
    if smooth:
        low, high = run.manifest.actuator_ranges[0]
        return {"cmap": "coolwarm", "vmin": low, "vmax": high}
    count = run.manifest.table["actions"]
    colours: Colormap = (
        ListedColormap(_FEW_ACTIONS[:count]) if count <= len(_FEW_ACTIONS) else colormaps["turbo"]
    )
    return {"cmap": colours.with_extremes(bad=UNKNOWN), "vmin": -0.5, "vmax": count - 0.5}


def _action_bar(axes: Axes, shown: ScalarMappable, run: SavedRun, smooth: bool) -> None:
    count, manifest = run.manifest.table["actions"], run.manifest
    if smooth:
        _colour_bar(axes, shown, plain(manifest.actuators[0]))
        return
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
