"""A whole run's learning curve in a fixed number of points."""

from collections.abc import Sequence

from epochq.controller.observer import Episode
from epochq.telemetry.messages import MAX_CURVE_POINTS, Curve, Points


class LearningCurve:
    """Each point is the mean of `per_point` episodes, which doubles whenever the points run out."""

    def __init__(self) -> None:
        self.episodes = 0
        self._per_point = 1
        self._steps: list[float] = []
        self._reward: list[float] = []

    def follow(self, episodes: Sequence[Episode], count: int) -> None:
        """Take in those of the first `count` episodes that are new."""
        while count > self._per_point * MAX_CURVE_POINTS:
            self._per_point *= 2
            for sums in (self._steps, self._reward):
                sums[:] = [sum(sums[at : at + 2]) for at in range(0, len(sums), 2)]
        while self.episodes < count:
            point = self.episodes // self._per_point
            if point == len(self._steps):
                self._steps.append(0)
                self._reward.append(0)
            new = episodes[self.episodes : min(count, (point + 1) * self._per_point)]
            self._steps[point] += sum([episode.steps for episode in new])
            self._reward[point] += sum([episode.reward for episode in new])
            self.episodes += len(new)

    def message(self) -> Curve:
        return Curve(self.episodes, self._per_point, self._means(self._steps), self._means(self._reward))

    def _means(self, sums: list[float]) -> Points:
        means: Points = [total / self._per_point for total in sums]
        if remainder := self.episodes % self._per_point:
            means[-1] = sums[-1] / remainder
        return means
