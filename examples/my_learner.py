"""A learner of your own: Expected SARSA, in plain Python.

epochq run maze --set learner.name=examples/my_learner.py:ExpectedSarsa --set learner.epsilon=0.2
epochq compare maze --learner q,sarsa,examples/my_learner.py:ExpectedSarsa
"""

import numpy as np
from pydantic import Field

import epochq


class ExpectedSarsa(epochq.TableLearner):
    class Options(epochq.Settings):  # the learner.* settings
        gamma: float = Field(0.95, ge=0, le=1)
        beta: float = Field(0.5, gt=0, le=1)
        epsilon: float = Field(0.1, ge=0, le=1)

    def __init__(self, spec, options, seed):
        super().__init__(spec, options, seed)
        self.episodes = np.zeros(1, np.int64)

    def arrays(self):  # all that changes, so that a run can be resumed
        return super().arrays() | {"episodes": self.episodes}

    def begin(self, observation):
        self.rng = np.random.default_rng([self.seed, self.episodes[0]])
        self.state = self.state_of(observation)
        return self.choose()

    def step(self, action, reward, observation, terminated, learn):
        before, self.state = self.state, self.state_of(observation)
        if learn:
            values, options = self.q[self.state], self.options
            expected = (1 - options.epsilon) * values.max() + options.epsilon * values.mean()
            target = reward if terminated else reward + options.gamma * expected
            self.q[before, action] += options.beta * (target - self.q[before, action])
        return self.choose()

    def end_episode(self, outcome):
        super().end_episode(outcome)
        self.episodes += 1

    def choose(self):
        values = self.q[self.state]
        exploring = self.rng.random() < self.options.epsilon
        choices = np.flatnonzero(exploring | (values == values.max()))
        return int(choices[self.rng.integers(len(choices))])
