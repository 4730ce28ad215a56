"""Drives a learner with no loop and no plant."""

from epochq.controller.ticks import NO_ACTION, TickRing


class ByHand:
    """Stands in for `learner`, and records the ticks that it absorbs before `end_episode`."""

    def __init__(self, learner):
        self.learner, self._ring = learner, TickRing(learner.spec)
        self._absorbed = self._steps = 0

    def __getattr__(self, name):
        return getattr(self.learner, name)

    def begin(self, observation):
        self._steps = 0
        return self._record(self.learner.begin(observation), NO_ACTION, 0.0, True, False, observation)

    def step(self, action, reward, observation, terminated, learn):
        self._steps += 1
        chosen = self.learner.step(action, reward, observation, terminated, learn)
        return self._record(chosen, action, reward, learn, terminated, observation)

    def end_episode(self, outcome):
        self.learner.absorb(self._ring.view(self._absorbed, self._ring.count))
        self._absorbed = self._ring.count
        self.learner.end_episode(outcome)

    def _record(self, chosen, applied, reward, trusted, terminated, observation):
        ring = self._ring
        chosen, applied = (it if isinstance(it, tuple) else int(it) for it in (chosen, applied))
        ring.append(0.0, 1, self._steps, chosen, applied, reward, 0.0, trusted, terminated, observation)
        if ring.count - self._absorbed == ring.capacity:
            self.learner.absorb(ring.view(self._absorbed, ring.count))
            self._absorbed = ring.count - 1
        return chosen
