"""Random actions, for a plant of which nothing is known yet, and for shaking one that is stuck."""

import random

from epochq.controller.plant import Action, Spec

_BRISK_TICKS, _LONGEST_HOLD = 20, 16


class Excitation:
    """One episode's. The same seed and episode give the same actions."""

    def __init__(self, spec: Spec, seed: int, episode: int) -> None:
        self._spec, self._random = spec, random.Random(f"{seed} {episode}")
        self._held, self._ticks = self._any(), 0

    def alone(self) -> Action:
        """A plant that lasts is slow, so actions are held for longer and longer."""
        self._ticks += 1
        if self._random.random() < max(_BRISK_TICKS / (_BRISK_TICKS + self._ticks), 1 / _LONGEST_HOLD):
            self._held = self._any()
        return self._held

    def instead_of(self, action: Action, epsilon: float) -> Action:
        return self._any() if self._random.random() < epsilon else action

    def _any(self) -> Action:
        if self._spec.actuator_ranges:
            return tuple(self._random.uniform(low, high) for low, high in self._spec.actuator_ranges)
        return self._random.randrange(self._spec.actions)
