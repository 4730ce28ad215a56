"""Spares the actuators: rate limits, and a relay's least time between changes. A stop never passes here."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import bind, lean
from epochq.controller.plant import Action, Floats, Observation, Spec
from epochq.controller.policy import Policy


class Limits(NamedTuple):
    steps: Floats
    """The most that each actuator may move in a tick."""
    hold: int
    """The fewest ticks from one change of the output to the next."""

    @classmethod
    def of(cls, spec: Spec, actuators: int) -> "Limits":
        rates = np.array(spec.actuator_rates or [math.inf] * actuators, float)
        return cls(rates / spec.rate_hz, max(math.ceil(spec.min_hold_s * spec.rate_hz - 1e-9), 1))


@lean
def limit(limits: Limits, command: Floats, last: Floats, wait: int) -> int:
    """Change `command` to what may be sent, and note that in `last`.

    `wait` is the ticks for which the output must still be held. Returns what it is on the next tick.
    """
    changed = False
    for actuator in range(len(command)):
        step = 0.0 if wait else limits.steps[actuator]
        command[actuator] = min(max(command[actuator], last[actuator] - step), last[actuator] + step)
        changed |= command[actuator] != last[actuator]
        last[actuator] = command[actuator]
    return limits.hold - 1 if changed else max(wait - 1, 0)


class Limiter:
    """Call it once a tick with the action that is wanted, for the one that may be sent."""

    def __init__(self, spec: Spec) -> None:
        self._spec, actuators = spec, len(spec.command(0))
        self._limits, self._command = Limits.of(spec, actuators), np.zeros(actuators)
        self.reset()
        self._limit = bind(limit, self._limits, self._command, self._last, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec,)

    def reset(self) -> None:
        """The actuators are off. One whose range leaves that out starts from its nearer end."""
        ranges = self._spec.actuator_ranges or [(0.0, 0.0)] * len(self._command)
        self._last = np.array([min(max(0.0, low), high) for low, high in ranges], float)
        self._wait = 0
        self._sent: Action = 0

    def __call__(self, action: Action) -> Action:
        held = self._wait > 0
        self._command[:] = self._spec.command(action)
        self._wait = self._limit(self._limits, self._command, self._last, self._wait)
        if not held:
            self._sent = tuple(self._command.tolist()) if self._spec.actuator_rates else action
        return self._sent


class LimitedPolicy(Policy):
    """A policy that knows nothing of the limits, behind the limiter that it was trained with."""

    def __init__(self, policy: Policy, spec: Spec) -> None:
        self._policy, self._limiter = policy, Limiter(spec)
        self._sent: Action | None = None

    def act(self, observation: Observation, applied: Action | None = None, trusted: bool = True) -> Action:
        applied = self._sent if applied is None else applied
        self._sent = self._limiter(self._policy.act(observation, applied, trusted))
        return self._sent

    def aim(self, setpoints: Sequence[float]) -> None:
        self._policy.aim(setpoints)

    def reset(self) -> None:
        self._policy.reset()
        self._limiter.reset()
        self._sent = None

    @property
    def learned(self) -> bool:
        return self._policy.learned

    def survey(self, observations: NDArray[Any]) -> tuple[NDArray[Any], Floats]:
        return self._policy.survey(observations)


def limited(policy: Policy, spec: Spec) -> Policy:
    """The whole controller, for use outside the loop."""
    return LimitedPolicy(policy, spec) if spec.limited and not policy.keeps_to_limits else policy
