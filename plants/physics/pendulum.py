"""What the two swing-up plants share: a free pole on a base that a DC motor drives."""

from abc import abstractmethod
from collections.abc import Sequence
from math import pi, remainder, tau

import numpy as np

from epochq.plants.physics.base import Physics

POLE_ANGLE = {"unit": "rad", "range": [-pi, pi], "wraps": True}
UPRIGHT = {"angle": [-0.2, 0.2]}
HANGING = {"angle": [2.85, 3.45], "spin": [-1.0, 1.0]}


class DrivenPendulum(Physics):
    """The state is the base's place and speed, then the pole's angle, which is 0 upright, and its spin."""

    solved_reward = 300.0

    def read(self) -> Sequence[float]:
        place, speed, angle, spin = super().read()
        return place, speed, remainder(angle, tau), spin

    def _start(self, rng: np.random.Generator) -> tuple[float, ...]:
        return tuple((rng.uniform(-0.05, 0.05, 4) + np.array([0, 0, pi, 0])).tolist())

    def _integrate(self, values: Sequence[float], dt: float) -> None:
        """One Runge-Kutta step. Euler's would add energy to a swinging pole."""
        place, speed, angle, spin = self.state
        motor, half = values[0], dt / 2
        base1, pole1 = self._accelerations(motor, speed, angle, spin)
        spin2 = spin + half * pole1
        base2, pole2 = self._accelerations(motor, speed + half * base1, angle + half * spin, spin2)
        spin3 = spin + half * pole2
        base3, pole3 = self._accelerations(motor, speed + half * base2, angle + half * spin2, spin3)
        base4, pole4 = self._accelerations(motor, speed + dt * base3, angle + dt * spin3, spin + dt * pole3)
        self.state = (
            place + dt * (speed + dt * (base1 + base2 + base3) / 6),
            speed + dt * (base1 + 2 * base2 + 2 * base3 + base4) / 6,
            angle + dt * (spin + dt * (pole1 + pole2 + pole3) / 6),
            spin + dt * (pole1 + 2 * pole2 + 2 * pole3 + pole4) / 6,
        )

    @abstractmethod
    def _accelerations(self, motor: float, speed: float, angle: float, spin: float) -> tuple[float, float]:
        """Of the base and of the pole."""
