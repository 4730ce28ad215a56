"""The rigs' equations, in SI units. Speeds are stepped before positions (semi-implicit Euler)."""

from math import cos, exp, pi, sin, tau

from flaws import Drive, Gauge, Machine, dry_friction

from epochq.plants.physics.base import GRAVITY
from epochq.plants.physics.cartpole import cart_pole_accelerations
from epochq.plants.physics.rotary import RotaryLinkage


class Cart(Machine):
    """A belt-driven cart with a 50 cm pole. The pole's encoder was zeroed by eye."""

    cart_mass, pole_mass, half_length = 0.6, 0.12, 0.25
    force, drag, friction, pivot_damping = 9.0, 4.0, 0.35, 0.05

    def __init__(self, hanging=False, delay_s=0.0):
        self.hanging = hanging
        self.drives = {"motor": Drive(dead_band=0.05, lag_s=0.015, delay_s=delay_s)}
        self.gauges = {
            "position": Gauge(0, step=1e-4),
            "velocity": Gauge(1, noise=0.01),
            "angle": Gauge(2, step=tau / 2400, zero=0.01, wraps=True),
            "spin": Gauge(3, noise=0.05),
        }

    def start(self, rng):
        return rng.uniform(-0.05, 0.05), 0.0, pi * self.hanging + rng.uniform(-0.04, 0.04), 0.0

    def move(self, state, efforts, dt):
        position, velocity, angle, spin = state
        mass = self.cart_mass + self.pole_mass
        force = self.force * efforts[0] - self.drag * velocity - self.friction * dry_friction(velocity, 0.003)
        acceleration, turning = cart_pole_accelerations(
            angle, spin, force / mass, self.pole_mass / mass, self.half_length
        )
        velocity += dt * acceleration
        spin += dt * (turning - self.pivot_damping * spin)
        return position + dt * velocity, velocity, angle + dt * spin, spin


class PilcoCart(Cart):
    """The cart-pole of Deisenroth and Rasmussen (2011). Noise is its only flaw."""

    cart_mass, pole_mass, half_length = 0.5, 0.5, 0.25
    force, drag, friction, pivot_damping = 10.0, 0.1, 0.0, 0.0

    def __init__(self):
        self.drives = {"motor": Drive()}
        names = ("position", "velocity", "angle", "spin")
        self.gauges = {name: Gauge(n, noise=0.01, wraps=name == "angle") for n, name in enumerate(names)}

    def start(self, rng):
        return tuple(rng.normal([0.0, 0.0, pi, 0.0], 0.01).tolist())

    def move(self, state, efforts, dt):
        # With next to no friction to hide it, the error of a 5 ms step would show.
        for _ in range(4):
            state = super().move(state, efforts, dt / 4)
        return state


def pilco_reward(sensors, actuators):
    """PILCO's saturating cost of the tip's distance from its place, as a reward."""
    across = sensors["position"] + 0.5 * sin(sensors["angle"])
    down = 0.5 * (1 - cos(sensors["angle"]))
    return exp(-(across**2 + down**2) / (2 * 0.25**2))


class Rotary(Machine):
    """A desktop rotary pendulum. One that starts hanging reads 0 there, as its encoder was at power-up."""

    linkage = RotaryLinkage(arm_mass=0.095, arm_length=0.085, pole_mass=0.024, pole_length=0.129)
    torque, drag, friction, pivot_damping = 0.03, 5e-4, 4e-4, 0.1

    def __init__(self, hanging=False, delay_s=0.0):
        self.hanging = hanging
        self.drives = {"motor": Drive(dead_band=0.04, lag_s=0.005, delay_s=delay_s)}
        self.gauges = {
            "arm": Gauge(0, step=tau / 2048),
            "arm_spin": Gauge(1, noise=0.05),
            "angle": Gauge(2, step=tau / 2048, zero=0.006 - pi * hanging, wraps=True),
            "spin": Gauge(3, noise=0.05),
        }

    def start(self, rng):
        return rng.uniform(-0.2, 0.2), 0.0, pi * self.hanging + rng.uniform(-0.04, 0.04), 0.0

    def move(self, state, efforts, dt):
        arm, arm_spin, angle, spin = state
        torque = (
            self.torque * efforts[0] - self.drag * arm_spin - self.friction * dry_friction(arm_spin, 0.01)
        )
        arm_turning, turning = self.linkage.accelerations(arm_spin, angle, spin, torque)
        arm_spin += dt * arm_turning
        spin += dt * (turning - self.pivot_damping * spin)
        return arm + dt * arm_spin, arm_spin, angle + dt * spin, spin


class Plate(Machine):
    """A ball on a plate that is not level, seen one frame late by a camera that is not square to it."""

    tilt, skew, slope, friction = 0.15, 0.1, (0.006, -0.004), 0.01
    late_s = 1 / 30

    def __init__(self):
        self.drives = {"servo_x": Drive(0.02, lag_s=0.08), "servo_y": Drive(0.02, lag_s=0.12)}
        self.gauges = {"x": Gauge(0, step=5e-4, noise=5e-4), "y": Gauge(1, step=5e-4, noise=5e-4)}

    def start(self, rng):
        bearing, distance = rng.uniform(0, tau), rng.uniform(0.04, 0.08)
        return distance * cos(bearing), distance * sin(bearing), 0.0, 0.0

    def move(self, state, efforts, dt):
        x, y, speed_x, speed_y = state
        tilt_x = self.tilt * (efforts[0] + self.skew * efforts[1]) + self.slope[0]
        tilt_y = self.tilt * (efforts[1] - self.skew * efforts[0]) + self.slope[1]
        speed_x += dt * (5 / 7 * GRAVITY * sin(tilt_x) - self.friction * dry_friction(speed_x, 0.001))
        speed_y += dt * (5 / 7 * GRAVITY * sin(tilt_y) - self.friction * dry_friction(speed_y, 0.001))
        return x + dt * speed_x, y + dt * speed_y, speed_x, speed_y


class Heater(Machine):
    """A cartridge warms a block, in a room of 22 °C. The probe has a lag of its own."""

    room, full_rise, block_s, probe_s = 22.0, 75.0, 140.0, 6.0

    def __init__(self, delay_s=0.0, late_s=0.0):
        self.late_s = late_s
        self.drives = {"power": Drive(dead_band=0.02, lag_s=15.0, delay_s=delay_s)}
        self.gauges = {"temperature": Gauge(1, step=0.0625, noise=0.05, zero=0.4)}

    def start(self, rng):
        return (self.room + rng.uniform(0, 6),) * 2

    def move(self, state, efforts, dt):
        block, probe = state
        block += dt * (self.room + self.full_rise * efforts[0] - block) / self.block_s
        return block, probe + dt * (block - probe) / self.probe_s


class FlexibleJoint(Machine):
    """A geared motor turns an arm through springs, which ring at 3 Hz. The one encoder is on the arm."""

    hub_inertia, arm_inertia, stiffness, spring_damping = 0.004, 0.003, 0.6, 0.0008
    torque, drag, friction = 0.2, 0.015, 0.006

    def __init__(self):
        self.drives = {"motor": Drive(dead_band=0.04, lag_s=0.01, delay_s=0.02)}
        self.gauges = {"arm": Gauge(2, step=tau / 4096)}

    def start(self, rng):
        angle = rng.uniform(-0.3, 0.3)
        return angle, 0.0, angle, 0.0

    def move(self, state, efforts, dt):
        hub, hub_spin, arm, arm_spin = state
        spring = self.stiffness * (hub - arm) + self.spring_damping * (hub_spin - arm_spin)
        losses = self.drag * hub_spin + self.friction * dry_friction(hub_spin, 0.005)
        hub_spin += dt * (self.torque * efforts[0] - spring - losses) / self.hub_inertia
        arm_spin += dt * spring / self.arm_inertia
        return hub + dt * hub_spin, hub_spin, arm + dt * arm_spin, arm_spin


class Row(Machine):
    """Eight upright pendulums of different lengths, each on a motor, with springs between neighbours."""

    lengths = (0.9, 1.1, 0.8, 1.0, 1.2, 0.85, 1.05, 0.95)
    mass, stiffness, torque, drag, friction = 0.3, 0.3, 1.2, 0.02, 0.01

    def __init__(self):
        self.drives = {f"motor{n + 1}": Drive(dead_band=0.03, lag_s=0.02) for n in range(8)}
        self.gauges = {f"angle{n + 1}": Gauge(n, step=tau / 4096, zero=0.004 * (n % 3 - 1)) for n in range(8)}
        self.gauges |= {f"spin{n + 1}": Gauge(8 + n, noise=0.01) for n in range(8)}

    def start(self, rng):
        return (*rng.uniform(-0.04, 0.04, 8).tolist(), *[0.0] * 8)

    def move(self, state, efforts, dt):
        angles, spins = [], []
        for n, length in enumerate(self.lengths):
            angle, spin = state[n], state[8 + n]
            springs = self.stiffness * (state[max(n - 1, 0)] + state[min(n + 1, 7)] - 2 * angle)
            weight = self.mass * GRAVITY * length / 2 * sin(angle)
            losses = self.drag * spin + self.friction * dry_friction(spin, 0.002)
            spin += dt * (self.torque * efforts[n] + springs + weight - losses) / (self.mass * length**2 / 3)
            angles.append(angle + dt * spin)
            spins.append(spin)
        return (*angles, *spins)
