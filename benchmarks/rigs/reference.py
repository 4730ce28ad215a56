"""Shows that each rig can be solved, by a controller that is told its equations.

python -m benchmarks.rigs.reference [NAME...] [--seeds N]

An extended Kalman filter estimates the state, which the model carries past the delay. LQR holds the goal, and
follows an optimised trajectory there if the rig must swing up.
"""

import copy
import math
import tomllib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.optimize import least_squares

from benchmarks.rigs.table import RIGS, Trial
from benchmarks.rigs.trials import parse_arguments
from epochq.plants.loading import load_object
from epochq.plants.task import Task

STEPS_PER_TICK = 10
KNOTS = 20


class Design(NamedTuple):
    goal: tuple[float, ...]
    tolerable: tuple[float, ...]
    """The error in each entry of the state that costs as much as a full command (Bryson's rule)."""
    swing_s: float = 0.0
    travel: float = math.inf
    """How far the first entry may stray during the swing."""
    effort: float = 0.7
    """The most that the swing may ask of the drive."""


CART = Design((0, 0, 0, 0), (0.2, 2, 0.3, 5))
ROTARY = Design((0, 0, 0, 0), (1, 30, 1, 30))
DESIGNS = {
    "cart-swingup": CART._replace(swing_s=2.6, travel=0.28, effort=0.55),
    "rotary-swingup": ROTARY._replace(swing_s=1.2, travel=1.3),
    "pilco": CART._replace(swing_s=1.4, effort=0.8),
    "cart": CART,
    "rotary": ROTARY,
    "plate": Design((0, 0, 0, 0), (0.05, 0.05, 0.3, 0.3)),
    "heater": Design((54.6, 54.6), (3, 3)),
    "flexible-joint": Design((1, 0, 1, 0), (0.3, 10, 0.3, 10)),
    "row": Design((0,) * 16, (0.1,) * 8 + (1,) * 8),
}
"""A rig gets the first whose name begins its own."""


class Model:
    """One tick of a machine. The state is the machine's, followed by its drives' efforts."""

    def __init__(self, machine, rate_hz):
        self.machine, self.dt = machine, 1 / rate_hz / STEPS_PER_TICK
        self.drives = [replace(drive, dead_band=0.0) for drive in machine.drives.values()]

    def __call__(self, state, command):
        count, command = len(self.drives), command.tolist()
        body, efforts = state[:-count].tolist(), state[-count:].tolist()
        for _ in range(STEPS_PER_TICK):
            efforts = [d.follow(e, c, self.dt) for d, e, c in zip(self.drives, efforts, command, strict=True)]
            body = self.machine.move(body, efforts, self.dt)
        return np.array([*body, *efforts])

    def linearised(self, state, command):
        """Without dry friction, whose slope at rest says nothing of how the machine moves."""
        size, nudge, oiled = len(state), 1e-6, copy.deepcopy(self)
        oiled.machine.friction = 0.0
        nudged = np.r_[state, command] + nudge * np.eye(size + len(command))
        slopes = np.array([oiled(point[:size], point[size:]) for point in nudged]) - oiled(state, command)
        return slopes[:size].T / nudge, slopes[size:].T / nudge


class Waypoint(NamedTuple):
    state: np.ndarray
    command: np.ndarray
    a: np.ndarray
    gain: np.ndarray


def swing(model, start, goal, design, ticks):
    """The states and commands of a way to the goal, by single shooting from guesses that rock to and fro."""

    def flown(knots):
        commands = np.interp(np.linspace(0, KNOTS - 1, ticks), range(KNOTS), knots)[:, None]
        states = [start]
        for command in commands:
            states.append(model(states[-1], command))
        return np.array(states), commands

    def misses(knots):
        states, _ = flown(knots)
        error = (states[-1] - goal)[:-1] / design.tolerable
        return np.r_[error, 10 * np.maximum(abs(states[:, 0]) - design.travel, 0), 0.01 * knots]

    rng, bound = np.random.default_rng(0), design.effort
    for _ in range(30):
        rocking = (
            0.9
            * bound
            * np.sin(np.linspace(0, math.tau * rng.uniform(1, 3), KNOTS) + rng.uniform(0, math.tau))
        )
        found = least_squares(misses, rocking, bounds=(-bound, bound), max_nfev=60)
        if found.cost < 0.02:
            states, commands = flown(found.x)
            return list(zip(states[:-1], commands, strict=True))
    raise RuntimeError("no trajectory reaches the goal")


def waypoints(model, start, design, rate_hz):
    """One for each tick of the way, by a backward Riccati sweep. The last one holds the goal."""
    count = len(model.drives)
    rest = least_squares(
        lambda u: (model(np.r_[design.goal, u], u)[:-count] - design.goal) * 1e3, np.full(count, 0.5)
    ).x
    goal = np.r_[design.goal, rest]
    way = swing(model, start, goal, design, round(design.swing_s * rate_hz)) if design.swing_s else []
    q, r = np.diag(np.r_[np.power(design.tolerable, -2.0), np.zeros(count)]), np.eye(count)
    cost_to_go, points = solve_discrete_are(*model.linearised(goal, rest), q, r), []
    for state, command in reversed([*way, (goal, rest)]):
        a, b = model.linearised(state, command)
        gain = np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
        cost_to_go = q + a.T @ cost_to_go @ (a - b @ gain)
        points.append(Waypoint(state, command, a, gain))
    return points[::-1]


class Reference:
    def __init__(self, rig, design):
        config = tomllib.loads(rig.config.read_text(encoding="utf-8"))
        self.task = Task(config["task"], rig.config.parent)
        self.machine = load_object(config["plant"].pop("physics"), rig.config.parent)(**config["plant"])
        machine, rate_hz, rng = self.machine, self.task.rate_hz, np.random.default_rng(0)
        self.model, self.names = Model(machine, rate_hz), list(config["task"]["sensors"])
        drives, self.gauges = list(machine.drives.values()), [machine.gauges[name] for name in self.names]
        self.delay = round((drives[0].delay_s + machine.late_s) * rate_hz)
        self.dead_band = np.array([drive.dead_band for drive in drives])
        starts = np.array([[*machine.start(rng), *[0.0] * len(drives)] for _ in range(200)])
        self.start, self.spread = starts.mean(axis=0), np.diag(starts.var(axis=0))
        self.points = waypoints(self.model, self.start, design, rate_hz)
        self.senses = np.eye(len(self.start))[[gauge.entry for gauge in self.gauges]]
        self.noise = np.diag([gauge.noise**2 + gauge.step**2 / 12 for gauge in self.gauges])
        _, b = self.model.linearised(self.points[-1].state, self.points[-1].command)
        self.disturbance = 0.05**2 * b @ b.T + 1e-12 * np.eye(len(b))
        self.levels = np.array(self.task.spec.action_values)

    def corrected(self, state, spread, readings):
        errors = [reading - g.zero - state[g.entry] for g, reading in zip(self.gauges, readings, strict=True)]
        errors = [
            math.remainder(e, math.tau) if g.wraps else e for g, e in zip(self.gauges, errors, strict=True)
        ]
        gain = np.linalg.solve(self.senses @ spread @ self.senses.T + self.noise, self.senses @ spread).T
        spread = spread - gain @ self.senses @ spread
        return state + gain @ errors, (spread + spread.T) / 2

    def possible(self, wanted):
        """The nearest thing that can be sent."""
        if not self.task.actuator_ranges:
            return self.levels[np.argmin(((self.levels - wanted) ** 2).sum(axis=1))]
        return np.clip(wanted, *np.transpose(self.task.actuator_ranges))

    def read(self):
        readings = self.machine.read()
        return [readings[name] for name in self.names]

    def trial(self, seed):
        self.machine.reset(np.random.default_rng(seed))
        state, spread, readings, rewards = self.start, self.spread, self.read(), []
        on_the_way, band = [np.zeros(len(self.dead_band))] * self.delay, self.dead_band
        for tick in range(self.task.max_steps):
            state, spread = self.corrected(state, spread, readings)
            ahead = state
            for command in on_the_way:
                ahead = self.model(ahead, command)
            point = self.points[min(tick, len(self.points) - 1)]
            wanted = point.command - point.gain @ (ahead - point.state)
            sent = self.possible(wanted * (1 - band) + np.sign(wanted) * band)
            on_the_way.append(np.sign(sent) * np.maximum(abs(sent) - band, 0) / (1 - band))
            state = self.model(state, on_the_way.pop(0))
            spread = point.a @ spread @ point.a.T + self.disturbance
            for _ in range(STEPS_PER_TICK):
                self.machine.advance(
                    dict(zip(self.machine.drives, sent.tolist(), strict=True)), self.model.dt
                )
            readings = self.read()
            reward, terminated = self.task.judge(readings, tuple(sent))
            rewards.append(reward)
            if terminated:
                return Trial(rewards, True)
        return Trial(rewards, False)


def main(rigs, designs):
    arguments = parse_arguments(__doc__, rigs)
    for name in arguments.names:
        reference = Reference(rigs[name], next(designs[key] for key in designs if name.startswith(key)))
        trials = [reference.trial(seed) for seed in arguments.seeds]
        solved, reward = sum(map(rigs[name].solved, trials)), np.median([sum(t.rewards) for t in trials])
        print(f"{name:24} solved {solved} of {len(trials)}, median reward {reward:.0f}", flush=True)


if __name__ == "__main__":
    main(RIGS, DESIGNS)
