"""The values that a `track` task is to hold, and what a tick earns for holding them."""

import math
import numbers
import threading
from collections.abc import Mapping

import numpy as np

from epochq.controller.errors import BadInput
from epochq.controller.plant import Context, Floats, Observation, Spec
from epochq.controller.settings import suggest

STEPS_PER_EPISODE = 6
_STREAM = 2  # of the seed; the plant has stream 1


class Setpoints:
    """They stay as they were given until somebody changes them."""

    def __init__(self, spec: Spec, given: Mapping[str, object]) -> None:
        self._spec, self._lock = spec, threading.Lock()
        self._periods = [spec.sensors[each.sensor].period for each in spec.setpoints]
        self.values = tuple(math.nan for _ in spec.setpoints)
        """In the task's order. A change replaces the tuple, so the tick needs no lock."""
        self.change(given)
        for each, value in zip(spec.setpoints, self.values, strict=True):
            if math.isnan(value):
                raise BadInput(f"setpoint {each.name}: missing; give one from {each.low:g} to {each.high:g}")

    def change(self, wanted: Mapping[str, object]) -> None:
        """From any thread. If one value is refused, none is taken."""
        declared = {each.name: each for each in self._spec.setpoints}
        with self._lock:
            values = dict(zip(declared, self.values, strict=True))
            for name, value in wanted.items():
                if not (each := declared.get(name)):
                    hint = suggest(str(name), declared) if declared else "the task has none"
                    raise BadInput(f"there is no setpoint {name!r:.40}; {hint}")
                number = isinstance(value, numbers.Real) and not isinstance(value, bool)
                if not (number and each.low <= value <= each.high):  # type: ignore[operator]
                    raise BadInput(
                        f"setpoint {name}: must be a number from {each.low:g} to {each.high:g}, "
                        f"not {value!r:.40}"
                    )
                values[name] = float(value)  # type: ignore[arg-type]
            self.values = tuple(values.values())

    def by_name(self) -> dict[str, float]:
        return {each.name: value for each, value in zip(self._spec.setpoints, self.values, strict=True)}

    def begin(self, context: Context) -> None:
        """An episode is about to begin."""

    def at(self, step: int) -> tuple[float, ...]:
        """The values for a step of the episode. They are the same object for as long as they are the same."""
        return self.values

    def reward(self, readings: Observation, values: tuple[float, ...]) -> float:
        """1 within the tolerance, and otherwise the tolerance over the error. Several setpoints share it."""
        total = 0.0
        for each, period, value in zip(self._spec.setpoints, self._periods, values, strict=True):
            error = readings[each.sensor] - value
            total += each.tolerance / max(abs(math.remainder(error, period)), each.tolerance)
        return total / len(values)


class DrawnSetpoints(Setpoints):
    """Training's: they depend on the seed and the episode alone, so every learner meets the same ones."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, {each.name: each.low / 2 + each.high / 2 for each in spec.setpoints})
        self._ticks = ticks_per_setpoint(spec)
        self._drawn = [self.values]

    def begin(self, context: Context) -> None:
        rng = np.random.default_rng([context.seed, _STREAM, context.episodes])
        self._drawn = list(map(tuple, draw(self._spec, rng, STEPS_PER_EPISODE).tolist()))

    def at(self, step: int) -> tuple[float, ...]:
        if step % self._ticks == 0 and step // self._ticks < len(self._drawn):
            self.values = self._drawn[step // self._ticks]
        return self.values


def ticks_per_setpoint(spec: Spec) -> int:
    return math.ceil(spec.max_steps / STEPS_PER_EPISODE)


def draw(spec: Spec, rng: np.random.Generator, count: int) -> Floats:
    """Rows of setpoints that cover each range evenly, in a random order (a Latin hypercube)."""
    low, high = np.transpose([(each.low, each.high) for each in spec.setpoints])
    strata = rng.permuted(np.tile(np.arange(count), (len(low), 1)), axis=1).T
    values: Floats = low + (high - low) * (strata + rng.random(strata.shape)) / count
    return values
