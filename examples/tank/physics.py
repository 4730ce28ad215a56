"""A narrow tank, with a pump that is slow to start and a hole in the bottom."""

AREA = 0.005  # m²


class Tank:
    def reset(self, rng):
        self.rng, self.level, self.inflow = rng, 0.0, 0.0

    def advance(self, actuators, dt):
        self.inflow += dt * (0.5 * actuators["pump"] - self.inflow) / 0.4
        outflow = 0.6 * self.level**0.5
        self.level = max(self.level + dt * (self.inflow - outflow) / 1000 / AREA, 0.0)

    def read(self):
        return {"level": self.rng.normal(self.level, 0.0003), "inflow": self.rng.normal(self.inflow, 0.002)}
