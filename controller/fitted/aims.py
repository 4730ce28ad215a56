"""What doing well looks like in this task. It decides when to explore, and when a sweep can be spared."""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.dynamics import Dynamics
from epochq.controller.fitted.grid import Grid
from epochq.controller.fitted.samples import Samples
from epochq.controller.fitted.terms import Judge
from epochq.controller.fitted.work import Work, spans
from epochq.controller.plant import Floats

_CENTRING = 0.45  # what a tick at the limits costs, as a share of a tick of failure
_NEAR_BEST = 0.25  # as a share of the span of the rewards
_MOST_HELD, _HELD_TICKS = 16, 200


class Aims(NamedTuple):
    best: float = 0.0
    worst: float = 0.0
    """Of the rewards for a tick that does not end the episode."""
    prize: float = -math.inf
    """The best final reward, if finishing beats carrying on for ever."""
    blind: float = 1.0
    """Nonzero while no state is known to be worth going to."""

    def met_by(self, episode: Samples) -> bool:
        if self.blind or not len(episode):
            return False
        if math.isfinite(self.prize):
            return bool(
                episode["terminated"][-1] and episode["reward"][-1] >= self.prize - abs(self.prize) / 2
            )
        late = episode["reward"][-(len(episode) // 4 + 1) :].mean()
        slack = _NEAR_BEST * (self.best - self.worst) + 1e-9 * abs(self.best)
        return bool(not episode["terminated"][-1] and late >= self.best - slack)


def survey(grid: Grid) -> Work[tuple[float, float, float]]:
    """The worst and the best that a state pays for a tick with its best action, and the best final reward."""
    worst, best, final = math.inf, -math.inf, -math.inf
    for nodes in spans(grid.ends.shape[1], 8 * len(grid.ends)):
        rewards, ends = grid.rewards[:, nodes], grid.ends[:, nodes]
        paid = np.where(ends, -math.inf, rewards).max(axis=0)
        worst, best = min(worst, paid[paid > -math.inf].min(initial=math.inf)), max(best, paid.max())
        final = max(final, rewards[ends].max(initial=-math.inf))
        yield
    return (float(worst), float(best), float(final)) if worst <= best else (0.0, 0.0, float(final))


def with_margins(grid: Grid, worst: float, best: float, final: float, gamma: float) -> Work[Floats]:
    """The rewards to plan for. Where only survival counts, the middle is preferred to the limits."""
    stake = best - (1 - gamma) * final
    if not (grid.walled and _flat(worst, best) and 0 < stake < math.inf):
        return grid.rewards
    walled = list(grid.walled)
    low, high = np.array([grid.axes[index][[0, -1]] for index in walled]).T
    rewards = np.empty(grid.rewards.shape)
    for nodes in spans(len(rewards[0]), 20 * len(grid.axes) + len(rewards)):
        off_centre = (2 * grid.points(nodes)[:, walled] - low - high) / (high - low)
        rewards[:, nodes] = grid.rewards[:, nodes] - _CENTRING * stake * np.mean(off_centre**2, axis=1)
        yield
    return rewards


def _flat(worst: float, best: float) -> bool:
    return best - worst <= 1e-6 * abs(best)


def aims_of(worst: float, best: float, final: float, gamma: float, declared: bool) -> Aims:
    # A penalty that merely ends a run of costs is no prize.
    if final > best / (1 - gamma) and final >= min(worst, 0.0) - 1e-6 * abs(worst):
        return Aims(best, worst, final, 0.0)
    return Aims(best, worst, -math.inf, float(not declared and _flat(worst, best) and best <= 0))


def precarious(
    starts: Floats, dynamics: Dynamics, features: Floats, judge: Judge, low: Floats, high: Floats
) -> Work[bool]:
    """Whether surviving takes skill, and so may be the whole task: no action, simply held, does it."""
    for action in range(min(len(features) - 1, _MOST_HELD)):
        points = starts
        for _ in range(_HELD_TICKS):
            points = dynamics.successors(points, features[action])
            inside = ((low <= points) & (points <= high) | (dynamics.periods > 0)).all(axis=1)
            points = points[inside & ~judge(points, action)[1]]
            yield
            if len(points) < len(starts) / 4:
                break
        else:
            return False
    return True
