"""What real machines do to commands and readings, and a `plant.physics` base class that applies it."""

import math
from collections import deque
from dataclasses import dataclass


@dataclass(frozen=True)
class Drive:
    """From a command to the effort that the machine feels."""

    dead_band: float = 0.0
    """Commands smaller than this do nothing."""
    lag_s: float = 0.0
    delay_s: float = 0.0

    def follow(self, effort, command, dt):
        if self.dead_band:
            command = math.copysign(max(abs(command) - self.dead_band, 0.0), command) / (1 - self.dead_band)
        return command + (effort - command) * math.exp(-dt / self.lag_s) if self.lag_s else command


@dataclass(frozen=True)
class Gauge:
    """From one entry of the state to its reading."""

    entry: int
    step: float = 0.0
    """One count of the encoder."""
    noise: float = 0.0
    zero: float = 0.0
    """What it reads when the truth is 0."""
    wraps: bool = False

    def read(self, state, rng):
        value = state[self.entry] + self.zero
        if self.noise:
            value += self.noise * rng.standard_normal()
        if self.step:
            value = self.step * round(value / self.step)
        return math.remainder(value, math.tau) if self.wraps else value


def dry_friction(speed, creep):
    """Coulomb friction's share, -1 to 1. Below the `creep` speed it grips, so the part all but sticks."""
    return 1.0 if speed > creep else -1.0 if speed < -creep else speed / creep


class DelayLine:
    """Gives back what was put in `delay_s` ago, and `first` until then."""

    def __init__(self, delay_s, first):
        self.delay_s, self.value, self.waiting = delay_s, first, deque()

    def shift(self, now, value):
        if not self.delay_s:
            return value
        self.waiting.append((now + self.delay_s - 1e-9, value))
        while self.waiting[0][0] <= now:
            self.value = self.waiting.popleft()[1]
        return self.value


class Machine:
    """A subclass names its drives and gauges, and gives `start(rng)` and `move(state, efforts, dt)`."""

    drives: dict[str, Drive]
    gauges: dict[str, Gauge]
    late_s = 0.0
    """How old the readings are."""

    def reset(self, rng):
        self.rng, self.now = rng, 0.0
        self.state = self.seen = self.start(rng)
        self.efforts = [0.0] * len(self.drives)
        self.commands = [(name, drive, DelayLine(drive.delay_s, 0.0)) for name, drive in self.drives.items()]
        self.sightings = DelayLine(self.late_s, self.state)

    def advance(self, actuators, dt):
        for n, (name, drive, line) in enumerate(self.commands):
            self.efforts[n] = drive.follow(self.efforts[n], line.shift(self.now, actuators[name]), dt)
        self.state = self.move(self.state, self.efforts, dt)
        self.now += dt
        self.seen = self.sightings.shift(self.now, self.state)

    def read(self):
        return {name: gauge.read(self.seen, self.rng) for name, gauge in self.gauges.items()}
