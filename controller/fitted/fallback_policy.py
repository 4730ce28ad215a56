"""A learned policy and the task's fallback, with the switch between them."""

import random
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.dither import Dither
from epochq.controller.fitted.signals import Commands
from epochq.controller.fitted.simplex import DecisionModule
from epochq.controller.plant import Action, Floats, Observation, Spec
from epochq.controller.policy import Policy

_WARM_UP = 5  # ticks of readings that a fallback is shown again when it takes back the plant


class Candidate(NamedTuple):
    policy: Policy
    decision: DecisionModule


class PolicyWithFallback(Policy):
    """Both controllers run on every tick. With no learned one, the fallback always drives."""

    def __init__(self, spec: Spec, learned: Candidate | None, rng: random.Random | None) -> None:
        """With `rng`, the fallback's commands are dithered."""
        assert spec.fallback
        self._fallback, self._learned, self._actuators = spec.fallback, learned, Commands.of(spec)
        self._dither = rng and Dither(spec, len(self._actuators.off), rng)
        self._setpoints: Sequence[float] = ()
        self._recent: deque[Observation] = deque(maxlen=_WARM_UP)

    def act(self, observation: Observation, applied: Action | None = None, trusted: bool = True) -> Action:
        if learned := self._learned:
            action = learned.policy.act(observation, applied, trusted)
            if learned.decision.allows():
                self.on_fallback = False
            elif not self.on_fallback:
                self._hand_back()
        values = self._fallback.control(observation, self._setpoints)
        self._recent.append(tuple(observation))
        return self._action_for(np.array(values), observation) if self.on_fallback else action

    def aim(self, setpoints: Sequence[float]) -> None:
        self._setpoints = setpoints
        if self._learned:
            self._learned.policy.aim(setpoints)
            self._learned.decision.forget_forecast()

    def reset(self) -> None:
        self._recent.clear()
        self._hand_back()
        if self._learned:
            self._learned.policy.reset()
            self._learned.decision.reset()

    def _hand_back(self) -> None:
        """The fallback's integral has wound up while it was not heeded. Its derivative needs a past."""
        self.on_fallback = True
        self._fallback.reset()
        for observation in self._recent:
            self._fallback.control(observation, self._setpoints)
        if self._dither:
            self._dither.reset()

    def _action_for(self, values: Floats, observation: Observation) -> Action:
        actuators = self._actuators
        if self._dither:
            values += actuators.half_range * self._dither(observation)
        values = values.clip(actuators.low, actuators.high)
        if actuators.smooth:
            return tuple(values.tolist())
        return int(actuators.nearest((values - actuators.middle) / actuators.half_range))
