"""Shows a run's progress on stderr. It draws only while the plant is stopped, or simulated."""

import contextlib
import sys
from time import perf_counter

from epochq.controller.observer import Observer, RunView

_REDRAW_S = 0.1
_LINES = 25
_BAR = 20


class Progress(Observer):
    """A line per episode, thinned when they come quickly. On a terminal, a live bar stands below them."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._drawn = self._listed = 0.0

    def started(self, run: RunView) -> None:
        run.tick_ring()  # for each episode's last readings

    def episode_ended(self, run: RunView) -> None:
        number, episode = len(run.episodes), run.episodes[-1]
        milestone = number <= 10 or number % max(1, run.target // _LINES) == 0 or number == run.target
        if run.realtime or milestone or perf_counter() - self._listed > 2:
            self._listed, self._drawn = perf_counter(), 0.0
            self._write(
                f"episode {number:>{len(str(run.target))}}/{run.target}  {episode.steps:>7,} steps  "
                f"reward {episode.reward:>9.6g}  {episode.outcome}{_limits_passed(run)}{_drivers(run)}\n"
            )

    def paused(self, run: RunView) -> None:
        if self._live and perf_counter() - self._drawn > _REDRAW_S:
            self._drawn = perf_counter()
            done = _BAR * len(run.episodes) // max(run.target, len(run.episodes), 1)
            doing = f"step {run.steps:,}" if run.phase == "running" else "sweeping"
            self._write(f"[{'#' * done:.<{_BAR}}] {len(run.episodes)}/{run.target}  {doing}\r")

    def finished(self, run: RunView, error: BaseException | None) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal is no reason to lose a run
            print("\x1b[K" * self._live + text, end="", file=sys.stderr, flush=True)


def _drivers(run: RunView) -> str:
    turns = run.fallback_turns()
    return f"  the fallback drove {turns.ticks_in(len(run.episodes)):,} steps" if turns else ""


def _limits_passed(run: RunView) -> str:
    if run.episodes[-1].outcome != "terminated" or not run.spec.sensors:
        return ""
    ring = run.tick_ring()
    last = ring.view(ring.count - 1, ring.count)["readings"][0]
    return "".join(
        f"  {sensor.name} past its limit"
        for sensor, reading in zip(run.spec.sensors, last, strict=True)
        if sensor.limits and not sensor.limits[0] <= reading <= sensor.limits[1]
    )
