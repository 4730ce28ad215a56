"""What all simulated machines share. They know nothing of tasks, ticks or clocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from operator import add
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from epochq.controller.settings import Settings

GRAVITY = 9.8
_NOISE_BLOCK = 256


class RigOptions(Settings):
    """The `plant.*` settings of every built-in continuous plant."""

    noise: float = Field(0.0, ge=0, le=1000)
    """Sensor noise, as a multiple of the plant's `noise_sigma`."""
    delay: int = Field(0, ge=0, le=1000)
    """Ticks between asking for an action and its taking effect."""
    reset_s: float = Field(0.5, ge=0, le=3600)
    """How long a reset takes under the real clock."""


class Physics(ABC):
    """An actuator value runs from -1 to 1 at full power, and 0 is safe."""

    Options: ClassVar[type[RigOptions]]
    task: ClassVar[Mapping[str, Any]]
    """The built-in [task] table. Its sensors are in the order of `state`."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    noise_sigma: ClassVar[tuple[float, ...]]
    solved_reward: ClassVar[float]
    """An episode of the built-in task that earns this much has solved it."""
    longest_step_s: float

    state: tuple[float, ...]

    def __init__(self, options: Any) -> None:
        self.options = options
        self._sigma = [options.noise * sigma for sigma in self.noise_sigma] if options.noise else None
        self.reset(np.random.default_rng(0))

    def reset(self, rng: np.random.Generator) -> None:
        """Go to a start state. It and all noise until the next reset are drawn from `rng`."""
        self.state = self._start(rng)
        self._rng = rng
        self._noise: list[list[float]] = []

    def advance(self, values: Sequence[float], dt: float) -> None:
        """Let `dt` seconds pass with the actuators held at `values`."""
        if dt <= self.longest_step_s:
            self._integrate(values, dt)
        else:
            steps = math.ceil(dt / self.longest_step_s - 1e-9)
            for _ in range(steps):
                self._integrate(values, dt / steps)

    def read(self) -> Sequence[float]:
        """The sensors, with fresh noise."""
        if self._sigma is None:
            return self.state
        if not self._noise:
            self._noise = self._rng.normal(0.0, self._sigma, (_NOISE_BLOCK, len(self._sigma))).tolist()
        return tuple(map(add, self.state, self._noise.pop()))

    @abstractmethod
    def _start(self, rng: np.random.Generator) -> tuple[float, ...]: ...

    @abstractmethod
    def _integrate(self, values: Sequence[float], dt: float) -> None: ...
