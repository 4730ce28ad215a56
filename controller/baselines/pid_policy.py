"""A PID for each setpoint, wired to a task's sensors and actuators."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from epochq.controller.baselines.pid import PID
from epochq.controller.errors import BadInput
from epochq.controller.limiter import Limits
from epochq.controller.plant import Action, Floats, Observation, Spec
from epochq.controller.policy import Arrays, Policy


class Wiring(NamedTuple):
    """What the loops need to know of the task."""

    readings: int
    sensors: NDArray[np.int64]
    """Of each setpoint."""
    turns: Floats
    """A full turn of each of those, which is infinite unless it wraps."""
    period_s: float
    low: Floats
    high: Floats
    """Of each actuator."""
    steps: Floats
    hold: int
    """As in `Limits`."""
    actions: Floats
    """The values of the declared actions."""
    smooth: bool
    """Whether any other values may be sent too."""

    @classmethod
    def of(cls, spec: Spec) -> Self:
        sensors = [setpoint.sensor for setpoint in spec.setpoints]
        actions = np.array([spec.command(action) for action in range(spec.actions)], float)
        ends = np.array(spec.actuator_ranges or actions.T, float)
        return cls(
            len(spec.sensors),
            np.array(sensors),
            np.array([spec.sensors[sensor].period for sensor in sensors]),
            1 / spec.rate_hz,
            ends.min(axis=1),
            ends.max(axis=1),
            *Limits.of(spec, len(ends)),
            actions,
            bool(spec.actuator_ranges),
        )

    @property
    def spans(self) -> Floats:
        """1 for an actuator that every action gives the same value."""
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def nearest(self, command: Floats) -> Action:
        """What can be sent that is most like `command`."""
        if self.smooth:
            return tuple(np.clip(command, self.low, self.high).tolist())
        return int((((self.actions - command) / self.spans) ** 2).sum(axis=1).argmin())


class Tuning(NamedTuple):
    """A row for each setpoint's loop, in the task's own units."""

    gains: Floats
    """kp, ki, kd, the derivative's `filter_s`, and the setpoint's weight b."""
    shares: Floats
    """How much of the loop's output each actuator gets. A heater at 1 and a cooler at -1 split the range."""
    first_outputs: Floats


class PIDPolicy(Policy):
    kind = "pid"

    def __init__(self, wiring: Wiring, tuning: Tuning, setpoints: Sequence[float]) -> None:
        self.wiring, self.tuning = wiring, tuning
        self._pids = [
            PID(kp, ki, kd, wiring.period_s, filter_s=filter_s, b=b)
            for kp, ki, kd, filter_s, b in tuning.gains.tolist()
        ]
        self.aim(setpoints)
        self.reset()

    def aim(self, setpoints: Sequence[float]) -> None:
        if len(setpoints) != len(self._pids) or not all(map(math.isfinite, setpoints)):
            raise BadInput(f"the policy needs {len(self._pids)} finite setpoints, not {setpoints}")
        self._setpoints = [float(setpoint) for setpoint in setpoints]

    def reset(self) -> None:
        for pid, output in zip(self._pids, self.tuning.first_outputs.tolist(), strict=True):
            pid.reset(output)
        self._seen: list[float] = []
        self._wanted = np.clip(0.0, self.wiring.low, self.wiring.high)
        self._shortfall = np.zeros_like(self._wanted)
        self._action: Action = tuple(self._wanted.tolist())

    def act(self, observation: Observation, applied: Action | None = None, trusted: bool = True) -> Action:
        wiring = self.wiring
        if len(observation) != wiring.readings or not all(map(math.isfinite, observation)):
            raise BadInput(f"the policy needs {wiring.readings} finite readings, not {observation}")
        applied = self._action if applied is None else applied
        last = np.array(applied) if isinstance(applied, tuple) else wiring.actions[applied]
        if not wiring.smooth:
            # Sigma-delta modulation: the actions make up for what they have fallen short, and so average out.
            most = wiring.spans * wiring.hold
            self._shortfall = np.clip(self._shortfall + self._wanted - last, -most, most)
        low, high = np.maximum(wiring.low, last - wiring.steps), np.minimum(wiring.high, last + wiring.steps)
        self._wanted = np.clip(self._outputs(observation, low, high) @ self.tuning.shares, low, high)
        self._action = wiring.nearest(self._wanted + self._shortfall / wiring.hold)
        return self._action

    def _outputs(self, observation: Observation, low: Floats, high: Floats) -> Floats:
        """Each loop's, kept to where one of its actuators can still follow."""
        readings, outputs = [float(observation[sensor]) for sensor in self.wiring.sensors], []
        self._seen = self._seen or readings
        for n, (pid, shares, turn) in enumerate(
            zip(self._pids, self.tuning.shares, self.wiring.turns, strict=True)
        ):
            ends = [end[k] / shares[k] for k in shares.nonzero()[0] for end in (low, high)]
            pid.low, pid.high = min(ends), max(ends)
            self._seen[n] += math.remainder(readings[n] - self._seen[n], turn)  # an angle is unwrapped
            error = math.remainder(self._setpoints[n] - readings[n], turn)
            outputs.append(pid.update(self._seen[n] + error, self._seen[n]))
        return np.array(outputs)

    @property
    def learned(self) -> bool:
        return bool(self.tuning.gains[:, :3].any())

    def arrays(self) -> Arrays:
        fields = {**self.wiring._asdict(), **self.tuning._asdict(), "setpoints": self._setpoints}
        return {name: np.array(value) for name, value in fields.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        wiring = Wiring._make(arrays[name][()] for name in Wiring._fields)
        return cls(
            wiring, Tuning._make(arrays[name] for name in Tuning._fields), arrays["setpoints"].tolist()
        )
