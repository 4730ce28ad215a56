"""The actions that stand in for actuator ranges, for learners that choose among a few."""

import itertools
from collections.abc import Sequence

Levels = tuple[float, float, float]
"""An actuator's lowest, resting and highest value."""


def coarse_actions(levels: Sequence[Levels], most: int) -> list[tuple[float, ...]]:
    """Every mix of levels or, if those are more than `most`, rest and each actuator alone at either end."""
    if 3 ** len(levels) <= most:
        return list(itertools.product(*levels))
    rest = tuple(resting for _, resting, _ in levels)
    ends = [(index, end) for index, (low, _, high) in enumerate(levels) for end in (low, high)]
    return [rest, *((*rest[:index], end, *rest[index + 1 :]) for index, end in ends)]
