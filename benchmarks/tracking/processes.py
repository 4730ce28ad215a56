"""The equations of the tracking rigs that are not built in.

The search for the best PID compiles `move`, with the class's numbers in the place of `self`.
"""

from math import sin, sqrt, tau

from benchmarks.rigs.flaws import Gauge


class Process:
    """A `plant.physics` class. A subclass gives `start(rng)` and `move(state, efforts, dt)`."""

    spans: dict[str, float]
    """The width of each actuator's range."""
    gauges: dict[str, Gauge]

    def __init__(self, load=0.0):
        self.load = load
        """The share of its range that each actuator loses."""

    def reset(self, rng):
        self.rng, self.state = rng, self.start(rng)

    def advance(self, actuators, dt):
        efforts = [actuators[name] - self.load * span for name, span in self.spans.items()]
        self.state = self.move(self.state, efforts, dt)

    def read(self):
        return {name: gauge.read(self.state, self.rng) for name, gauge in self.gauges.items()}


class Heater(Process):
    """A 1 W transistor on a small heat sink, like a TCLab's. It cools by convection and by radiation."""

    spans = {"power": 100.0}
    gauges = {"temperature": Gauge(1, step=0.125, noise=0.06)}
    room, watts, capacity, convection, radiation, probe_s = 23.0, 0.01, 2.0, 0.012, 6.1e-11, 15.0

    def start(self, rng):
        return (self.room + rng.uniform(0, 6),) * 2

    def move(self, state, efforts, dt):
        sink, probe = state
        radiated = self.radiation * ((sink + 273.15) ** 4 - (self.room + 273.15) ** 4)
        heat = self.watts * efforts[0] - self.convection * (sink - self.room) - radiated
        return sink + dt * heat / self.capacity, probe + dt * (sink - probe) / self.probe_s


class PropellerArm(Process):
    """A propeller lifts a 30 cm arm, which hangs at an angle of 0. Thrust is the square of its speed."""

    spans = {"throttle": 1.0}
    gauges = {"angle": Gauge(0, step=tau / 4096, noise=0.0005)}
    thrust, weight, damping, rotor_s = 64.0, 32.0, 0.8, 0.15

    def start(self, rng):
        return rng.uniform(-0.05, 0.05), 0.0, 0.0

    def move(self, state, efforts, dt):
        angle, spin, rotor = state
        rotor += dt * (max(efforts[0], 0.0) - rotor) / self.rotor_s
        spin += dt * (self.thrust * rotor**2 - self.weight * sin(angle) - self.damping * spin)
        return angle + dt * spin, spin, rotor


class QuadrupleTank(Process):
    """Johansson's (2000) at its minimum-phase setting, in cm and volts.

    Each pump sends a share of its flow to its own lower tank, and the rest to the tank above the other one.
    """

    spans = {"pump1": 10.0, "pump2": 10.0}
    gauges = {"level1": Gauge(0, step=0.02, noise=0.02), "level2": Gauge(1, step=0.02, noise=0.02)}
    areas, outlets, flows, shares = (28.0, 32.0), (0.071, 0.057), (3.33, 3.35), (0.7, 0.6)

    def start(self, rng):
        return rng.uniform(10, 12), rng.uniform(10, 12), 1.8, 1.4

    def move(self, state, efforts, dt):
        lower1, lower2, upper1, upper2 = state
        pump1, pump2 = self.flows[0] * max(efforts[0], 0.0), self.flows[1] * max(efforts[1], 0.0)
        drain1, drain2 = self.outlets[0] * sqrt(2 * 981), self.outlets[1] * sqrt(2 * 981)
        fall1, fall2 = drain1 * sqrt(upper1), drain2 * sqrt(upper2)
        lower1 += dt * (self.shares[0] * pump1 + fall1 - drain1 * sqrt(lower1)) / self.areas[0]
        lower2 += dt * (self.shares[1] * pump2 + fall2 - drain2 * sqrt(lower2)) / self.areas[1]
        upper1 += dt * ((1 - self.shares[1]) * pump2 - fall1) / self.areas[0]
        upper2 += dt * ((1 - self.shares[0]) * pump1 - fall2) / self.areas[1]
        return max(lower1, 0.0), max(lower2, 0.0), max(upper1, 0.0), max(upper2, 0.0)


class TwoZones(Process):
    """A warm plate with a cartridge at each end. Heat crosses it four times as readily as it leaves."""

    spans = {"power1": 1.0, "power2": 1.0}
    gauges = {"zone1": Gauge(4, step=0.0625, noise=0.03), "zone2": Gauge(5, step=0.0625, noise=0.03)}
    room, full_rise, coupling, plate_s, cartridge_s, probe_s = 22.0, 100.0, 4.0, 300.0, 20.0, 6.0

    def start(self, rng):
        plate = rng.uniform(56, 60)
        power = (plate - self.room) / self.full_rise
        return power, power, plate, plate, plate, plate

    def move(self, state, efforts, dt):
        power1, power2, zone1, zone2, probe1, probe2 = state
        across = self.coupling * (zone1 - zone2)
        return (
            power1 + dt * (efforts[0] - power1) / self.cartridge_s,
            power2 + dt * (efforts[1] - power2) / self.cartridge_s,
            zone1 + dt * (self.room + self.full_rise * power1 - zone1 - across) / self.plate_s,
            zone2 + dt * (self.room + self.full_rise * power2 - zone2 + across) / self.plate_s,
            probe1 + dt * (zone1 - probe1) / self.probe_s,
            probe2 + dt * (zone2 - probe2) / self.probe_s,
        )
