"""What doing well looks like in this task. It decides when to explore, and when a sweep can be spared."""

import math
from typing import NamedTuple

import numpy as np

from controller.fitted.grid import Grid
from controller.fitted.samples import Samples
from controller.fitted.work import Work, spans
from controller.plant import Floats

_CENTRING = 0.45  # what a tick at the limits costs, as a share of a tick of failure
_NEAR_BEST = 0.25  # as a share of the span of the rewards
_PRECARIOUS = 0.1  # the share of doomed states that makes mere survival an achievement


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
    for nodes in spans(rewards.shape[1], 20 * len(grid.axes) + len(rewards)):
        off_centre = (2 * grid.points(nodes)[:, walled] - low - high) / (high - low)
        rewards[:, nodes] = grid.rewards[:, nodes] - _CENTRING * stake * np.mean(off_centre**2, axis=1)
        yield
    return rewards


def _flat(worst: float, best: float) -> bool:
    return best - worst <= 1e-6 * abs(best)


def aims_of(grid: Grid, worst: float, best: float, prize: float, values: Floats, gamma: float, declared: bool) -> Aims:
    forever = best / (1 - gamma)
    # A penalty that merely ends a run of costs is no prize.
    if prize <= forever or prize < min(worst, 0.0) - 1e-6 * abs(worst):
        failure, prize = prize, -math.inf
        if not declared and _flat(worst, best) and best <= 0:
            doomed = np.mean(values[~grid.ends[0]] < failure / 2) if best == 0 and failure < 0 else 0.0
            return Aims(best, worst, prize, float(doomed < _PRECARIOUS))
    return Aims(best, worst, prize, 0.0)
