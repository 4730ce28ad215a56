"""A small block with a heater in it, and a slow probe on it."""

ROOM = 22.0


class Heater:
    def __init__(self, heating=4.0, cooling=0.05, probe_lag_s=2.0):
        """`heating` is in °C/s at full power. `cooling` is the share of its warmth lost each second."""
        self.heating, self.cooling, self.probe_lag_s = heating, cooling, probe_lag_s

    def reset(self, rng):
        self.rng = rng
        self.block = self.probe = rng.uniform(ROOM, 30)
        self.rise = 0.0

    def advance(self, actuators, dt):
        self.block += dt * (self.heating * actuators["heater"] - self.cooling * (self.block - ROOM))
        self.rise = (self.block - self.probe) / self.probe_lag_s
        self.probe += dt * self.rise

    def read(self):
        return {"temperature": self.rng.normal(self.probe, 0.05), "rise": self.rng.normal(self.rise, 0.15)}
