"""What has happened in a run since the last report. This runs in the control process: keep it brief."""

import time
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

from epochq.controller.loop import Run
from epochq.controller.plant import readings_of
from epochq.telemetry.curve import Curve
from epochq.telemetry.topics import HEARTBEAT_S, MAX_ACTION_NAMES, MAX_COUNTERS, MAX_SENSORS

Report = tuple[str, dict[str, Any]]
"""The last level of a topic, and the message."""

BURST = 2000
_SUSTAINED_PER_S = 100
_SAMPLED_TICKS = 4096


class Ration:
    """Lets `BURST` messages through at once, and a steady trickle after that."""

    def __init__(self) -> None:
        self.dropped = 0
        self._left = float(BURST)

    def grant(self, wanted: int, elapsed_s: float) -> int:
        self._left = min(BURST, self._left + elapsed_s * _SUSTAINED_PER_S)
        granted = min(wanted, int(self._left))
        self._left -= granted
        self.dropped += wanted - granted
        return granted


def description(run: Run) -> dict[str, Any]:
    """The part of a status that never changes."""
    spec = run.spec
    sensors = [
        {"name": sensor.name, "unit": sensor.unit, "limits": sensor.limits}
        for sensor in spec.sensors[:MAX_SENSORS]
    ]
    return {
        "started": time.time(),
        "clock": "real" if run.clock else "virtual",
        "rate_hz": spec.rate_hz,
        "target": run.target,
        "sensors": sensors or [{"name": "state", "unit": "", "limits": None}],
        "actions": spec.action_names[:MAX_ACTION_NAMES],
    }


class Reporter:
    """`swept` is for the loop's thread. The rest is for one other."""

    def __init__(self, run: Run, sample_hz: float) -> None:
        self._run, self._ring = run, run.tick_ring()
        self._sample_hz, self._samples_due = sample_hz, 1.0
        self._names = readings_of(run.spec)[:MAX_SENSORS]
        self._position = self._ring.count
        self._episodes = len(run.episodes)
        self._sweeps: deque[tuple[int, int, float, float, bool]] = deque(maxlen=BURST)
        self._sweeps_seen = self._sweeps_told = 0
        self._episode_ration, self._sweep_ration = Ration(), Ration()
        self._curve = Curve()
        self._curve.follow(run.episodes, self._episodes)
        self._lateness = 0.0
        self._asked = time.monotonic()
        self.repeat()

    def repeat(self) -> None:
        """Have the next reports tell a new listener where the run stands."""
        self._phase, self._curve_told, self._heartbeat_due = "", 0, 0.0

    def swept(self, reset_s: float, finished: bool) -> None:
        episodes = self._run.episodes
        self._sweeps_seen += 1
        self._sweeps.append((self._sweeps_seen, len(episodes), episodes[-1].sweep_s, reset_s, finished))

    def reports(self, ending: tuple[str, str] | None = None) -> list[Report]:
        """`ending` is the final state and its reason."""
        run, now = self._run, time.monotonic()
        elapsed_s, self._asked = now - self._asked, now
        phase, count = run.phase, len(run.episodes)
        found = self._samples(elapsed_s) + self._new_episodes(count, elapsed_s) + self._new_sweeps(elapsed_s)
        heartbeat = ending or now >= self._heartbeat_due
        if heartbeat:
            self._heartbeat_due = now + 0.9 * HEARTBEAT_S
            found += self._vitals()
        # How a run ended is told once, by `ending`.
        if ending or (phase != "stopped" and (heartbeat or phase != self._phase)):
            self._phase = phase
            state, reason = ending or (phase, "")
            dropped = self._episode_ration.dropped + self._sweep_ration.dropped
            progress = {"episodes": count, "steps": run.steps, "dropped": dropped}
            found.append(("status", {"state": state, "reason": reason} | progress))
        return found

    def _vitals(self) -> list[Report]:
        run, lateness, self._lateness = self._run, self._lateness, 0.0
        found: list[Report] = [
            ("timing", vars(run.timing()) | {"lateness_us": lateness * 1e6}),
            ("health", {"link": _counters(run.plant.health), "learner": _counters(run.learner.health)}),
        ]
        if self._curve.episodes > self._curve_told:
            self._curve_told = self._curve.episodes
            found.append(("curve", self._curve.message()))
        return found

    def _new_episodes(self, count: int, elapsed_s: float) -> list[Report]:
        episodes = self._run.episodes
        self._curve.follow(episodes, count)
        first = count - self._episode_ration.grant(count - self._episodes, elapsed_s)
        self._episodes = count
        return [
            ("episode", {"episode": number, "steps": it.steps, "reward": it.reward, "outcome": it.outcome})
            for number, it in enumerate(episodes[first:count], first + 1)
        ]

    def _new_sweeps(self, elapsed_s: float) -> list[Report]:
        sweeps = [self._sweeps.popleft() for _ in range(len(self._sweeps))]
        told, self._sweeps_told = self._sweeps_told, sweeps[-1][0] if sweeps else self._sweeps_told
        granted = self._sweep_ration.grant(self._sweeps_told - told, elapsed_s)
        return [
            ("sweep", {"episode": number, "sweep_s": sweep_s, "reset_s": reset_s, "finished": finished})
            for _, number, sweep_s, reset_s, finished in sweeps[len(sweeps) - granted :]
        ]

    def _samples(self, elapsed_s: float) -> list[Report]:
        rows, self._position = self._ring.since(max(self._position, self._ring.count - _SAMPLED_TICKS))
        self._samples_due = min(self._samples_due + elapsed_s * self._sample_hz, self._sample_hz / 2 + 1)
        if not len(rows):
            return []
        self._lateness = max(self._lateness, float(rows["lateness"].max()))
        count = min(len(rows), int(self._samples_due)) if self._sample_hz else 0
        self._samples_due -= count
        found: list[Report] = []
        for part in range(1, count + 1):
            when, episode, step, action, _, reward, _, _, readings = rows.item(len(rows) * part // count - 1)
            sample = {
                "time": when if self._run.clock else time.time() - elapsed_s * (1 - part / count),
                "episode": episode,
                "step": step,
                "action": action,
                "reward": reward,
                "readings": dict(zip(self._names, readings.tolist(), strict=False)),
            }
            found.append(("sample", sample))
        return found


def _counters(health: Mapping[str, float]) -> dict[str, float]:
    return dict(islice(dict(health).items(), MAX_COUNTERS))
