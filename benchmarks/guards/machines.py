"""A cart with no pole, which dry friction can hold quite still."""

import math


class Cart:
    def __init__(self, friction=0.0, noise=0.0, count=0.0):
        """`friction` is a share of the motor's force. The others are in metres."""
        self.friction, self.noise, self.count = friction, noise, count

    def reset(self, rng):
        self.rng, self.position, self.velocity = rng, rng.uniform(-0.3, 0.0), 0.0

    def advance(self, actuators, dt):
        velocity = self.velocity + dt * (4 * actuators["motor"] - 0.5 * self.velocity)
        self.velocity = math.copysign(max(abs(velocity) - dt * 4 * self.friction, 0.0), velocity)
        self.position += dt * self.velocity

    def read(self):
        position = self.position + self.noise * self.rng.standard_normal()
        return {
            "position": self.count * round(position / self.count) if self.count else position,
            "velocity": self.velocity + 10 * self.noise * self.rng.standard_normal(),
        }
