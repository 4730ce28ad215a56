"""Just enough excitation to learn from, on top of a fallback's commands.

Under feedback alone the commands are a function of the readings, so their effect cannot be told from the
plant's own motion. Random pulses tell them apart. Each is a doublet and then its mirror image, which leaves a
mass at rest where it was. So short ones can be strong, and still not upset a poor controller. They get
longer while the readings hardly stir, and fade as they swing towards a limit.
"""

import math
import random

from epochq.controller.plant import Observation, Spec

_SHAPE = (1, -1, -1, 1)
_FAINTEST, _STRONGEST = 0.03, 0.25  # shares of half of an actuator's range
_SWELLING = 1.05  # in each tick
_LONGEST_HOLD, _LENGTHENING = 30, 0.02  # in ticks, and as a share in each tick
_STIRRED, _AT_RISK = 0.08, 0.4  # how far a reading has strayed from its mean, as shares of its way to a limit
_MEMORY = 50  # ticks


class Dither:
    """Call it once a tick with the readings, for a share of each actuator's half range to add."""

    def __init__(self, spec: Spec, actuators: int, rng: random.Random) -> None:
        self._random, self._actuators = rng, actuators
        self._limited = [(index, it.limits, it.period) for index, it in enumerate(spec.sensors) if it.limits]
        self.reset()

    def reset(self) -> None:
        self._size, self._longest, self._peak = _FAINTEST, 1.0, 0.0
        self._hold = self._left = 0
        self._means: dict[int, float] = {}

    def __call__(self, observation: Observation) -> list[float]:
        self._peak = max(self._straying(observation), self._peak * (1 - 1 / _MEMORY))
        self._size = max(min(_SWELLING * self._size, _STRONGEST * (1 - self._peak / _AT_RISK)), _FAINTEST)
        lengthened = self._longest * (1 + _LENGTHENING * (1 - self._peak / _STIRRED))
        self._longest = min(max(lengthened, 1), _LONGEST_HOLD)
        if not self._left:
            self._hold = 1 + int(self._random.random() * (self._longest + 1))
            self._left = len(_SHAPE) * self._hold
            self._ways = [self._random.choice((-1, 1)) for _ in range(self._actuators)]
        self._left -= 1
        return [self._size * way * _SHAPE[self._left // self._hold] for way in self._ways]

    def _straying(self, observation: Observation) -> float:
        furthest = 0.0
        for index, (low, high), period in self._limited:
            value = observation[index] if period == math.inf else low + (observation[index] - low) % period
            mean = self._means.get(index, value)
            self._means[index] = mean + (value - mean) / _MEMORY
            way = (high if value > mean else low) - mean
            furthest = max(furthest, (value - mean) / way if way else 0.0)
        return furthest
