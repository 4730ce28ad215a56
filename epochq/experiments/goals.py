"""When a trial counts as having learned."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from controller.plant import Plant
from epochq.config import Config
from epochq.experiments.trial import Record
from plants.grid import Grid
from plants.maps import PIT, START, distances_to_goal
from plants.simulated import SimulatedPlant

_WINDOW = 10
_DETOUR = 1.5  # leaves room for exploring steps
_MARGIN = 0.2


@dataclass(frozen=True)
class Goal:
    measure: Literal["reward", "steps"]
    """A maze pays the same however long the way, so it is judged by steps."""
    target: float | None = None
    source: str = ""

    def scores(self, record: Record) -> Sequence[float]:
        return record.steps if self.measure == "steps" else record.rewards

    def near_the_best_of(self, arms: Iterable[Sequence[Record]]) -> "Goal":
        """For a plant that has no target of its own."""
        ends = [
            fmean(fmean(self.scores(record)[-window(len(record.steps)) :]) for record in records)
            for records in arms
            if records
        ]
        if self.target is not None or not ends:
            return self
        target = (
            min(ends) * (1 + _MARGIN) if self.measure == "steps" else max(ends) - _MARGIN * abs(max(ends))
        )
        return replace(
            self, target=target, source=f"within {_MARGIN:.0%} of where the best learner here ends"
        )

    def episodes_to_learn(self, record: Record) -> float:
        """How many came before the first that meets the target and starts a window whose mean does too."""
        assert self.target is not None
        surplus = (np.array(self.scores(record)) - self.target) * (-1 if self.measure == "steps" else 1)
        windows = sliding_window_view(surplus, window(len(surplus)))
        met = (windows[:, 0] >= 0) & (windows.sum(axis=1) >= 0)
        return float(met.argmax()) if met.any() else math.inf

    def describe(self, episodes: int) -> str:
        bound = "at most {:.6g} steps" if self.measure == "steps" else "a reward of at least {:.6g}"
        return f"{bound.format(self.target)} on average over {window(episodes)} episodes ({self.source})"


def window(episodes: int) -> int:
    return min(_WINDOW, max(1, episodes // 2))


def goal_of(plant: Plant, config: Config) -> Goal:
    if isinstance(plant, Grid) and PIT not in (cells := "".join(plant.spec.layout)):
        if type(plant) is not Grid or config.plant.get("slip"):
            return Goal("steps")
        distances = distances_to_goal(plant.spec.layout)
        shortest = fmean(distance for distance, cell in zip(distances, cells, strict=True) if cell == START)
        if (config.loop.max_steps or math.inf) > _DETOUR * shortest:
            return Goal("steps", _DETOUR * shortest, f"{_DETOUR} times the shortest way")
    elif isinstance(plant, SimulatedPlant):
        same_rules = config.task.keys() <= {"preset"} and not (config.loop.max_steps or config.loop.rate_hz)
        if same_rules:
            return Goal("reward", plant.physics.solved_reward, "the task solved")
    elif config.name and config.name.lower().startswith("gym:") and not config.loop.max_steps:
        import gymnasium

        spec = gymnasium.registry.get(config.name[4:])
        if spec and spec.reward_threshold is not None and not config.plant.get("kwargs"):
            return Goal("reward", spec.reward_threshold, "Gymnasium's threshold")
    return Goal("reward")
