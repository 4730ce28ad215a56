"""Puts the tests of `runaway.py` on a plant's sensors, whoever drives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from epochq.controller.fitted.checked_policy import sensor_fault
from epochq.controller.fitted.runaway import Climb, Freeze, Silence, Stall, has_moved, way_to_go
from epochq.controller.fitted.signals import Commands
from epochq.controller.plant import Action, Floats, Observation, Setpoint, Spec
from epochq.controller.policy import Policy
from epochq.controller.ticks import Ticks


class Watch:
    """Raises `SensorFault`. It is `blind` if the commands are random."""

    def __init__(self, spec: Spec, aims: tuple[Setpoint, ...], samples: Ticks, blind: bool) -> None:
        self._spec, self._samples, self._blind, self._commands = spec, samples, blind, Commands.of(spec)
        self.aims = [
            aim for aim in aims if spec.sensors[aim.sensor].limits and not spec.sensors[aim.sensor].wraps
        ]
        self._off = np.clip(self._commands.off, -1, 1)
        self._tests: list[tuple[int, Stall | Silence | Freeze]] = []
        self.alarmed = False
        if self.aims and len(samples):
            self._prepare(samples["readings"][samples["step"].argmin()])

    def __call__(self, observation: Observation, applied: Action | None, trusted: bool) -> None:
        """With nothing `applied` yet, an episode begins."""
        if applied is None:
            if self.aims and not len(self._samples):
                self._prepare(observation)
            for index, test in self._tests:
                test.start(float(observation[index]))
        elif trusted and self._tests:
            effort = float(self._efforts(self._commands.of_action(applied)))
            for index, test in self._tests:
                if test.fails(float(observation[index]), effort):
                    self.alarmed = True
                    raise sensor_fault(self._spec.sensors[index], observation[index])

    def _efforts(self, commands: Floats) -> Any:
        return (np.abs(commands - self._off) / (1 + np.abs(self._off))).max(axis=-1)

    def _prepare(self, start: Observation) -> None:
        samples, one_way = self._samples, np.abs(self._off).tolist() == [1]
        efforts, self._tests = self._efforts(self._commands.applied_in(samples)), []
        for aim in self.aims:
            sensor, values = self._spec.sensors[aim.sensor], samples["readings"][:, aim.sensor]
            way = way_to_go(aim, sensor, float(start[aim.sensor]))
            if one_way:
                self._tests.append((aim.sensor, Freeze(sensor, way, self._blind)))
            if one_way and len(samples) and (climb := Climb.of(samples, values, efforts, way)):
                self._tests.append((aim.sensor, Stall(climb, way)))
            elif self._blind or not has_moved(values, way):
                silence = Silence(self._spec, way)
                silence.recall(samples, values, efforts)
                self._tests.append((aim.sensor, silence))


class WatchedPolicy(Policy):
    def __init__(self, policy: Policy, watch: Watch) -> None:
        self._policy, self._watch = policy, watch
        self._last: Action | None = None

    def act(self, observation: Observation, applied: Action | None = None, trusted: bool = True) -> Action:
        self._watch(observation, self._last if applied is None or self._last is None else applied, trusted)
        self._last = self._policy.act(observation, applied, trusted)
        self.on_fallback = self._policy.on_fallback
        return self._last

    def aim(self, setpoints: Sequence[float]) -> None:
        self._policy.aim(setpoints)

    def reset(self) -> None:
        self._policy.reset()
        self._last = None
