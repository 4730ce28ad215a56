"""A learned policy whose readings go through the sensor check."""

import functools
from collections.abc import Sequence

import numpy as np

from epochq.controller.errors import SensorFault
from epochq.controller.fitted.experience import Experience
from epochq.controller.fitted.policy import FittedPolicy
from epochq.controller.fitted.sensor_check import SOUND, Parity, check
from epochq.controller.fitted.sensor_thresholds import thresholds_for
from epochq.controller.jit import bind
from epochq.controller.plant import Action, Observation, Sensor
from epochq.controller.policy import Policy
from epochq.controller.ticks import Ticks


class CheckedPolicy(Policy):
    """Raises `SensorFault` once a sensor has stopped answering to the commands."""

    def __init__(self, policy: FittedPolicy, known: Experience) -> None:
        model, layout, memory = policy.controller.model, policy.controller.model.layout, policy.memory
        self._policy, self._sensors = policy, known.sensors
        self._parity = Parity.of(model)
        thresholds = thresholds_for(known, self._parity)
        # After a tick, the policy's history has the command that the plant reported as applied.
        applied = memory.state[layout.history + (policy.controller.echo + 1) * layout.actuators :]
        fixed = (model, thresholds, self._parity, memory.measured, applied[: layout.actuators])
        self._check = functools.partial(bind(check, *fixed, True), *fixed)
        self._lying = False

    def act(self, observation: Observation, applied: Action | None = None, trusted: bool = True) -> Action:
        action = self._policy.act(observation, applied, trusted)
        if (channel := self._check(trusted)) != SOUND:
            self._lying = True
            repeats = int(self._parity.evidence[channel]["repeats"])
            raise sensor_fault(self._sensors[channel], self._policy.memory.measured[channel], repeats)
        return action

    def aim(self, setpoints: Sequence[float]) -> None:
        self._policy.aim(setpoints)

    def reset(self) -> None:
        self._policy.reset()
        self._parity.state[0], self._lying = 0, False

    def believed(self, ticks: Ticks) -> Ticks:
        """Of the episode that has just ended: none if a sensor lied, and not its last ones if in doubt."""
        doubted = self._parity.evidence[self._parity.evidence["doubt"] != 0]
        last = int(np.maximum(np.abs(doubted["doubt"]), doubted["repeats"]).max(initial=0))
        return ticks[: 0 if self._lying else max(len(ticks) - last, 0)]


def sensor_fault(sensor: Sensor, value: float, repeats: int = 0) -> SensorFault:
    reading = f"{value:.4g} {sensor.unit}".rstrip()
    symptom = f"has read {reading} for {repeats + 1:,} ticks" if repeats > 2 else f"reads {reading}"
    return SensorFault(
        f"the sensor {sensor.name} has stopped answering to the commands (it {symptom}); check the "
        "sensor, the power and that nothing is jammed, or set learner.check_sensors = false"
    )
