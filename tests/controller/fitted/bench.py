"""Small plants for the continuous learner's tests, and ways to drive it by hand."""

import asyncio
import math
from collections import deque
from dataclasses import replace

import numpy as np

from epochq import Sensor, Simulation, Spec, Step, train
from epochq.controller.fitted.learner import FittedLearner, FittedOptions
from epochq.controller.loop import Run
from epochq.controller.plant import Context
from epochq.controller.ticks import NO_ACTION, TickRing
from epochq.plants.physics.cartpole import cart_pole_accelerations

TICKS = 500
POSITION, ANGLE = (
    Sensor("position", -2.4, 2.4, limits=(-2.4, 2.4)),
    Sensor("angle", -0.2, 0.2, limits=(-0.2, 0.2)),
)
STATE = (POSITION, Sensor("velocity"), ANGLE, Sensor("spin"))
SWITCHED = {"actions": 2, "action_values": ((-1.0,), (1.0,))}
SMOOTH = {"actions": 3, "action_values": ((-1.0,), (0.0,), (1.0,)), "actuator_ranges": ((-1.0, 1.0),)}


class Machine(Simulation):
    """A subclass gives `spec`, `place`, `move` and `read`. Its episodes are kept, as `seen` and `sent`."""

    def __init__(self, delay=0, late=0, reports_delay=False):
        self.delay, self.late, self.reports_delay = delay, late, reports_delay
        self.seen, self.sent = [], []

    def start(self):
        self.place(self.context.rng)
        self.tick, self.commands = 0, deque([self.idle()] * self.delay)
        self.readings = deque([self.read()] * self.late)
        self.seen.append([self.read()])
        self.sent.append([])
        return self.seen[-1][0]

    def step(self, action):
        self.tick += 1
        self.commands.append(action)
        applied = self.commands.popleft()
        self.move(*self.spec.command(applied))
        self.readings.append(self.read())
        readings = self.readings.popleft()
        self.seen[-1].append(readings)
        self.sent[-1].append(action)
        (reward,), (ended,) = self.judge(np.array([readings]), self.spec.command(action))
        return Step(readings, float(reward), bool(ended), applied=applied if self.reports_delay else None)

    def idle(self):
        return (0.0,) * len(self.spec.actuator_ranges) or 0


class Pole(Machine):
    """A pole on a cart. It pays 1 for each tick within its limits."""

    def __init__(self, sensors=STATE, drive=SWITCHED, force=10.0, **flaws):
        super().__init__(**flaws)
        self.force = force
        self.spec = Spec(
            sensors=sensors, max_steps=TICKS, judge=self.judge, actuator_names=("motor",), **drive
        )

    def place(self, rng):
        self.state = dict(
            zip((sensor.name for sensor in STATE), rng.uniform(-0.05, 0.05, 4).tolist(), strict=True)
        )

    def move(self, motor):
        position, velocity, angle, spin = self.state.values()
        acceleration, turning = cart_pole_accelerations(angle, spin, self.force * motor / 1.1, 0.1 / 1.1, 0.5)
        velocity, spin = velocity + 0.02 * acceleration, spin + 0.02 * turning
        self.state.update(
            position=position + 0.02 * velocity, velocity=velocity, angle=angle + 0.02 * spin, spin=spin
        )

    def read(self):
        return [self.state[sensor.name] for sensor in self.spec.sensors]

    def judge(self, readings, values):
        limits = [sensor.limits[1] if sensor.limits else math.inf for sensor in self.spec.sensors]
        fallen = np.any(np.abs(readings) > limits, axis=1)
        return 1.0 - fallen, fallen


class Oven(Machine):
    """It pays 1 for each tick within 1 degree of `goal`. Full power would take it to 20 + `rise` degrees."""

    def __init__(self, rise=80.0, goal=55.0, lag=0.0, noise=0.02, **flaws):
        super().__init__(**flaws)
        self.rise, self.goal, self.lag, self.noise = rise, goal, lag, noise
        self.spec = Spec(
            actions=3,
            sensors=(Sensor("temperature", 0, 120),),
            action_values=((0.0,), (0.5,), (1.0,)),
            actuator_names=("power",),
            actuator_ranges=((0.0, 1.0),),
            rate_hz=1,
            max_steps=TICKS,
            judge=self.judge,
        )

    def place(self, rng):
        self.temperature, self.heat = 20.0, 0.0

    def move(self, power):
        self.heat = power + self.lag * (self.heat - power)
        self.temperature += (20 + self.rise * self.heat - self.temperature) / 100

    def read(self):
        return [self.temperature + self.noise * self.context.rng.normal()]

    def judge(self, readings, values):
        return 1.0 * (np.abs(readings[:, 0] - self.goal) < 1), np.zeros(len(readings), bool)

    def held(self):
        """The share of the last episode's last third that was on target."""
        return self.judge(np.array(self.seen[-1][-TICKS // 3 :]), ())[0].mean()


class Thermostat(Simulation):
    """A black box that pays only inside a narrow band."""

    spec = Spec(actions=2, sensors=(Sensor("temperature"),), rate_hz=2, max_steps=300)

    def __init__(self, scale=1.0, offset=0.0):
        self.scale, self.offset, self.wiring = scale, offset, 1

    def start(self):
        self.temperature = 20.0
        return [self.temperature]

    def step(self, action):
        self.temperature += 0.75 * (action == self.wiring) - (self.temperature - 20) / 120
        return Step([self.temperature], self.scale * ((abs(self.temperature - 60) < 1.5) + self.offset))


class Draughty(Oven):
    """From the fourth episode on, a door may open halfway through."""

    def __init__(self, draught):
        super().__init__(lag=0.7)
        self.draught = draught

    def move(self, power):
        super().move(power)
        self.temperature -= self.draught * (len(self.seen) > 3 and self.tick > TICKS // 2)

    def error(self):
        return np.abs(np.array(self.seen[-1][-TICKS // 3 :]) - self.goal).mean()


def with_and_without_the_step(draught, seed=0):
    ovens = Draughty(draught), Draughty(draught)
    for oven, settings in zip(ovens, ({}, {"learner.beta": 0}), strict=True):
        train(oven, 4, seed, settings=settings)
    return ovens


def steps(result):
    return [episode.steps for episode in result.episodes]


def rewards(result):
    return [episode.reward for episode in result.episodes]


def with_spec(plant, **changes):
    plant.spec = replace(plant.spec, **changes)
    return plant


def learner_for(plant, seed=0, **options):
    return FittedLearner(plant.spec, FittedOptions(**options), seed)


def trained(plant, episodes, learner=None):
    run = Run(plant, learner or learner_for(plant))
    asyncio.run(run.until(episodes))
    return run


def play(plant, learner, seed=0):
    """One episode, with no sweep before or after it. Returns its actions."""
    ring, plant.context = TickRing(plant.spec), Context(seed)
    readings = plant.start()
    actions = [learner.begin(readings)]
    ring.append(0.0, 1, 0, actions[0], NO_ACTION, 0.0, 0.0, True, False, readings)
    for tick in range(1, plant.spec.max_steps + 1):
        step = plant.step(applied := actions[-1])
        actions.append(learner.step(applied, step.reward, step.observation, step.terminated, True))
        ring.append(
            0.0, 1, tick, actions[-1], applied, step.reward, 0.0, True, step.terminated, step.observation
        )
        if step.terminated:
            break
    learner.absorb(ring.view(0, ring.count))
    learner.end_episode("terminated" if step.terminated else "truncated")
    return actions


def finish(learner):
    """Sweep to the end. Returns whether there was any work."""
    worked = False
    while learner.sweep():
        worked = True
    return worked


def same(one, other):
    return one.keys() == other.keys() and all(
        np.array_equal(one[name], other[name], equal_nan=one[name].dtype.kind == "f") for name in one
    )
