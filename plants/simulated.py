"""A task joined to simulated physics."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from epochq.controller.errors import BadInput
from epochq.controller.plant import Action, Observation, Simulation, Step
from epochq.plants.continuous import Rig
from epochq.plants.glitches import GlitchFilter
from epochq.plants.lag import lagging


class SimulatedPlant(Simulation):
    """The task is judged on the readings, noise and all, as it is on a robot. A delay is not reported."""

    def __init__(self, rig: Rig) -> None:
        if rig.physics is None:
            raise BadInput("this task has nothing to move: give --link for a robot, or set plant.physics")
        self.rig, self.physics = rig, rig.physics
        self.spec = replace(rig.task.spec, reset_timeout_s=rig.options.reset_s + 60)
        self._judge, self._values = rig.task.judge, rig.task.action_values
        self._step, self._glitches = Step(()), GlitchFilter(self.spec.sensors)

    @property
    def health(self) -> Mapping[str, float]:  # type: ignore[override]
        return self._glitches.health

    async def reset(self) -> Observation:
        if self.context.realtime:
            await asyncio.sleep(self.rig.options.reset_s)
        return await super().reset()

    async def take_over(self) -> Observation:
        """Its only fault is a suspended process, and it stood still meanwhile."""
        if not self.context.ticks:
            return await self.reset()
        self._live = True
        return self._first_readings()

    def start(self) -> Observation:
        self._dt = 1 / self.spec.rate_hz
        self._advance = lagging(self.physics, len(self.rig.task.actuators), self._dt)
        self.physics.reset(self.context.rng)
        return self._first_readings()

    def step(self, action: Action) -> Step:
        step, values = self._step, action if isinstance(action, tuple) else self._values[action]
        self._advance(values, self._dt)
        step.observation = readings = self._glitches(self.physics.read())
        step.stale = self._glitches.spoiled > 0
        step.reward, step.terminated = self._judge(readings, values)
        return step

    def _first_readings(self) -> Observation:
        readings = self.physics.read()
        if self.rig.task.hazard(readings):  # it may be a glitch, and there is nothing yet to compare it with
            readings = self.physics.read()
        self._glitches.start(readings)
        return readings
