"""The learning curves and the timing."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from epochq.plot.style import GREY, ORANGE, RED, dress, say
from epochq.plot.tick_statistics import ERROR_EDGES_US, TickStatistics

_MOST_POINTS = 500
_FEWEST_TO_SMOOTH = 120
_LOG_SPREAD = 30


def block_means(values: NDArray[Any], starts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The middle episode and the mean of each block. Episodes run along the last axis."""
    sizes = np.diff(starts, append=values.shape[-1])
    return starts + (sizes + 1) / 2, np.add.reduceat(values, starts, axis=-1) / sizes


def draw_episodes(
    axes: Axes, title: str, values: NDArray[Any], faults: NDArray[np.bool_], colour: str
) -> None:
    dress(axes, title, "episode")
    if not len(values):
        return say(axes, "no episode has ended yet")
    numbers = np.arange(1, len(values) + 1)
    if len(values) > _MOST_POINTS:
        starts = np.linspace(0, len(values), _MOST_POINTS // 4, endpoint=False).astype(int)
        middles, means = block_means(values, starts)
        lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        axes.fill_between(middles, lows, highs, color=colour, alpha=0.2, linewidth=0, label="range")
        axes.plot(middles, means, color=colour, label=f"mean of {len(values) // len(starts):,}")
    elif len(values) >= _FEWEST_TO_SMOOTH:
        window = len(values) // 20
        axes.plot(numbers, values, ".", color=colour, alpha=0.3, markersize=5, markeredgewidth=0)
        means = np.convolve(values, np.ones(window) / window, "valid")
        axes.plot(numbers[: len(means)] + (window - 1) / 2, means, color=colour, label=f"mean of {window}")
    else:
        axes.plot(numbers, values, ".-", color=colour, linewidth=1.2)
    if faults.any():
        shown = np.flatnonzero(faults)[:: 1 + faults.sum() // _MOST_POINTS]
        axes.plot(numbers[shown], values[shown], "x", color=RED, label="fault")
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, fontsize=9, labelcolor=GREY)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if values.min() > 0 and values.max() > _LOG_SPREAD * values.min():
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    return None


def draw_sweeps(axes: Axes, sweep_s: NDArray[Any]) -> None:
    # An episode whose sweep was never run, or not yet, has no time to show.
    swept = sweep_s[: np.flatnonzero(sweep_s).max(initial=-1) + 1]
    draw_episodes(axes, "Sweep time", swept, np.zeros(len(swept), bool), ORANGE)
    if len(swept):
        axes.set_yscale("linear")  # sweeps with nothing to do would stretch a log scale over many decades
        axes.set_ylim(0, 1.05 * swept.max())
        axes.yaxis.set_major_formatter(EngFormatter("s"))


def draw_periods(axes: Axes, ticks: TickStatistics, rate_hz: float) -> None:
    dress(axes, f"Period error at {rate_hz:g} Hz", "error", "ticks above it")
    total = int(ticks.errors.sum())
    if not total:
        return say(axes, "no ticks are logged")
    worse = (total - np.cumsum(ticks.errors)[:-1]) / total
    axes.loglog(ERROR_EDGES_US / 1e6, np.maximum(worse, 0.1 / total), color=ORANGE)
    axes.axvline(1 / rate_hz, color=GREY, linewidth=0.8, linestyle=":")
    axes.text(1 / rate_hz, 0.98, "one period ", color=GREY, fontsize=9, ha="right", va="top", rotation=90,
              transform=axes.get_xaxis_transform())  # fmt: skip
    axes.set(xlim=(1e-6, 2 * max(ticks.worst_us / 1e6, 1 / rate_hz)), ylim=(0.5 / total, 1.5))
    axes.xaxis.set_major_locator(LogLocator(numticks=7))
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.6f}".rstrip("0").rstrip(".") + "%")
    axes.minorticks_off()
    p50, p99 = (min(ERROR_EDGES_US[np.argmax(worse <= share)], ticks.worst_us) for share in (0.5, 0.01))
    figures = f"p50 {_micros(p50)}, p99 {_micros(p99)}, max {_micros(ticks.worst_us)}"
    counts = f"{ticks.untrusted:,} of {total:,} ticks late or stale"
    axes.set_xlabel(f"{figures}\n{counts}", color=GREY)
    return None


def _micros(error_us: float) -> str:
    return f"{error_us:,.0f} µs" if error_us > ERROR_EDGES_US[0] else "under 1 µs"
