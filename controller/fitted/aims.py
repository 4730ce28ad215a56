"""What doing well looks like in this task. It decides when to explore, and when a sweep can be spared."""

import math
from typing import NamedTuple

import numpy as np

from controller.fitted.grid import Grid
from controller.fitted.samples import Samples
from controller.plant import Floats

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


def reward_span(grid: Grid) -> tuple[float, float]:
    """The worst and the best that a state pays for a tick, each with its best action."""
    paid = np.max(grid.rewards, axis=0, where=~grid.ends, initial=-math.inf)
    paid = paid[np.isfinite(paid)]
    return (float(paid.min()), float(paid.max())) if len(paid) else (0.0, 0.0)


def aims_of(grid: Grid, values: Floats, gamma: float, declared: bool) -> Aims:
    worst, best = reward_span(grid)
    prize = float(np.max(grid.rewards, where=grid.ends, initial=-math.inf))
    forever = best / (1 - gamma)
    # A penalty that merely ends a run of costs is no prize.
    if prize <= forever or prize < min(worst, 0.0) - 1e-6 * abs(worst):
        failure, prize = prize, -math.inf
        if not declared and best - worst <= 1e-6 * abs(best) and best <= 0:
            doomed = np.mean(values[~grid.ends[0]] < failure / 2) if best == 0 and failure < 0 else 0.0
            return Aims(best, worst, prize, float(doomed < _PRECARIOUS))
    return Aims(best, worst, prize, 0.0)
