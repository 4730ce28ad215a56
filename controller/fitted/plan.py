"""One whole reset's work: from samples to a table. It depends on nothing but its arguments."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.discretizer import Edges, table_bins, table_edges
from epochq.controller.fitted.aims import Aims, aims_of, precarious, survey, with_margins
from epochq.controller.fitted.circles import Circles
from epochq.controller.fitted.dynamics import Dynamics, fit_dynamics
from epochq.controller.fitted.grid import Grid, build_grid, periods_of, visited_centres
from epochq.controller.fitted.planner import Planner
from epochq.controller.fitted.ranges import observed_sensors
from epochq.controller.fitted.rules import learn_judge
from epochq.controller.fitted.samples import Samples, coarse_cells, coarse_count
from epochq.controller.fitted.terms import WIDTH, Judge, action_features
from epochq.controller.fitted.work import Work, spans
from epochq.controller.learner import Arrays
from epochq.controller.plant import Floats, Sensor, Spec

_PROBES = 7
_STARTS = 32


@dataclass(frozen=True)
class Plan:
    edges: Edges
    ranges: Floats
    """Each sensor's low and high."""
    dynamics: Dynamics
    aims: Aims
    q: Floats
    curious_q: Floats
    """The values of going where there are no samples. Empty unless the next episode explores."""

    @classmethod
    def blank(cls, spec: Spec) -> "Plan":
        q = np.zeros((int(np.prod(table_bins(spec))), spec.actions))
        ranges = np.array([(sensor.low, sensor.high) for sensor in spec.sensors], float)
        return cls(table_edges(spec), ranges, Dynamics.unknown(len(spec.sensors)), Aims(), q, q[:0])

    @property
    def fitted(self) -> bool:
        return len(self.dynamics.terms) > 0

    def arrays(self) -> Arrays:
        return {
            "bins": np.array([len(axis) + 1 for axis in self.edges]),
            "edges": np.concatenate(self.edges),
            "ranges": self.ranges.copy(),
            "aims": np.array(self.aims),
            "q": self.q.copy(),
            "curious_q": self.curious_q.copy(),
            **{name: array.copy() for name, array in vars(self.dynamics).items()},
        }

    def restored(self, saved: Mapping[str, NDArray[Any]]) -> "Plan":
        """The plan in `saved`, which must have this one's shape."""
        own = self.arrays()
        if not np.array_equal(saved["bins"], own["bins"]):
            raise ValueError(f"the saved table has bins {saved['bins'].tolist()}, not {own['bins'].tolist()}")
        shapes = {"terms": [(len(saved["terms"]), WIDTH)], "curious_q": [self.q.shape, self.q[:0].shape]}
        for name, array in own.items():
            if saved[name].dtype != array.dtype or saved[name].shape not in shapes.get(name, [array.shape]):
                raise ValueError(f"the saved {name} does not fit this plant")
        cuts = pairwise(accumulate(map(len, self.edges), initial=0))
        return Plan(
            tuple(tuple(saved["edges"][start:stop].tolist()) for start, stop in cuts),
            saved["ranges"].copy(),
            Dynamics(*(saved[field.name].copy() for field in fields(Dynamics))),
            Aims(*saved["aims"].tolist()),
            saved["q"].copy(),
            saved["curious_q"].copy(),
        )


class PlanMaker:
    def __init__(self, spec: Spec, gamma: float, may_explore: bool) -> None:
        self._spec, self._gamma, self._may_explore = spec, gamma, may_explore
        self.features = action_features(spec)
        rules = spec.judge
        self._declared: Judge | None = (
            (lambda rows, action: rules(rows, spec.command(action))) if rules else None
        )
        self._grids: dict[tuple[Sensor, ...], Grid] = {}

    def make(self, samples: Samples, last: Dynamics, stuck: bool) -> Work[Plan]:
        spec, gamma = self._spec, self._gamma
        sensors = observed_sensors(spec, samples)
        yield
        edges = table_edges(replace(spec, sensors=sensors))
        ranges, periods = (
            np.array([(sensor.low, sensor.high) for sensor in sensors], float),
            periods_of(sensors),
        )
        low, high = ranges.T
        dynamics = yield from fit_dynamics(samples, self.features, low, high, periods, last)
        learn = functools.partial(learn_judge, samples, spec.sensors, self.features, low, high, periods)
        judge = self._declared or (yield from learn(sceptical=False))
        circles = Circles.among(samples["after"])

        def step(points: Floats, action: int) -> Floats:
            if not circles.sines:
                return dynamics.successors(points, self.features[action])
            return circles.states(dynamics.successors(circles.readings(points), self.features[action]))

        grid = yield from self._grid(sensors, edges, judge, circles, samples)
        worst, best, final = yield from survey(grid)
        rewards = yield from with_margins(grid, worst, best, final, gamma)
        q = yield from Planner(grid, step, len(dynamics.terms), gamma).solve(rewards, best)
        aims, curious_q = aims_of(worst, best, final, gamma, spec.judge is not None), q[:0]
        if aims.blind and best == 0 and -math.inf < final < 0:
            starts = samples["before"][:: len(samples) // _STARTS + 1]
            if (yield from precarious(starts, dynamics, self.features, judge, low, high)):
                aims = aims._replace(blind=0.0)
        if self._may_explore and (stuck or aims.blind):
            judge = self._declared or (yield from learn(sceptical=True))
            grid = yield from self._grid(sensors, edges, judge, circles, samples)
            rewards = yield from _novelty(grid, circles.states(samples["after"]))
            curious_q = yield from Planner(grid, step, len(dynamics.terms), gamma).solve(rewards, 0.0)
        return Plan(edges, ranges, dynamics, aims, q, curious_q)

    def _grid(
        self, sensors: tuple[Sensor, ...], edges: Edges, judge: Judge, circles: Circles, samples: Samples
    ) -> Work[Grid]:
        spec, probes = self._spec, _PROBES if self._spec.judge else 1
        if circles.sines:
            inner = replace(spec, sensors=circles.sensors(sensors))
            judge = circles.on_states(judge)
            grid = yield from build_grid(inner.sensors, table_edges(inner), judge, spec.actions, probes)
            centres = yield from visited_centres(sensors, edges, samples["after"])
            stand_ins = np.empty((len(centres), len(inner.sensors)))
            for cells in spans(len(centres), 20 * len(sensors)):
                stand_ins[cells] = circles.states(centres[cells])
                yield
            return replace(grid, stand_ins=stand_ins)
        if spec.judge is None or sensors not in self._grids:
            self._grids = {sensors: (yield from build_grid(sensors, edges, judge, spec.actions, probes))}
        return self._grids[sensors]


def _novelty(grid: Grid, visited: Floats) -> Work[Floats]:
    """Rewards for exploring: high where samples are few, and nothing where the episode ends."""
    low, high = np.array([(axis[0], axis[-1]) for axis in grid.core]).T
    visits = np.bincount(coarse_cells(visited, low, high), minlength=coarse_count(len(low)))
    rewards = np.empty(grid.rewards.shape)
    for nodes in spans(len(rewards[0]), 20 * len(low) + len(rewards)):
        rewards[:, nodes] = ~grid.ends[:, nodes] / (1 + visits[coarse_cells(grid.points(nodes), low, high)])
        yield
    return rewards
