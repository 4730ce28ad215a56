"""What the two setpoint plants share: one actuator under a load, and one sensor that reads in steps."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import Field

from epochq.plants.physics.base import Physics, RigOptions


class LoadOptions(RigOptions):
    load: float = Field(0.0, ge=-1, le=1)
    """A steady pull against the actuator, as a share of its range."""


class LoadedPhysics(Physics):
    """The sensor reads the state's first entry. `load` may be changed at any time."""

    sensor_step: ClassVar[float]
    actuator_span: ClassVar[float]

    def __init__(self, options: LoadOptions) -> None:
        super().__init__(options)
        self.load = options.load

    def read(self) -> Sequence[float]:
        return (self.sensor_step * round(super().read()[0] / self.sensor_step),)

    def _integrate(self, values: Sequence[float], dt: float) -> None:
        self.state = self.move(self.options, self.state, (values[0] - self.load * self.actuator_span,), dt)

    @staticmethod
    @abstractmethod
    def move(options: Any, state: Sequence[float], efforts: Sequence[float], dt: float) -> tuple[float, ...]:
        """The state `dt` later. Plain arithmetic, which the tracking benchmark compiles."""
