"""Dyna-Q: after each real step, eq. 1 for N remembered steps, drawn at random."""

import numpy as np
from pydantic import Field

from epochq.controller.baselines.base import KernelLearner
from epochq.controller.jit import lean
from epochq.controller.learner import Arrays
from epochq.controller.plant import Floats, Spec
from epochq.controller.rng import RngState, below, epsilon_greedy
from epochq.controller.tabular.counts import Ints, Records
from epochq.controller.tabular.table import TableOptions, q_step, q_target

_MEMORY = np.dtype([("reward", "f8"), ("state", "i4"), ("action", "i4"), ("after", "i4"), ("ended", "i4")])


class DynaOptions(TableOptions):
    planning_steps: int = Field(50, ge=0, le=100_000)
    """The paper's N."""


class DynaLearner(KernelLearner):
    """The model is the last outcome of each pair, as in the paper."""

    Options = DynaOptions

    def __init__(self, spec: Spec, options: DynaOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        self.model = np.zeros(self.q.size, _MEMORY)
        """The pairs that have been tried, in the order of their first try."""
        self._places = np.zeros(self.q.size + 1, np.int32)
        """1 + each pair's place in the model; and last, how many places are taken."""
        rates = (options.gamma, options.beta, options.epsilon, options.planning_steps)
        self.compile_tick(_tick, self.q, self.rng_state, self.model, self._places, *rates)

    def arrays(self) -> Arrays:
        return super().arrays() | {"model": self.model, "places": self._places}


@lean
def _tick(
    q: Floats, rng: RngState, model: Records, places: Ints,
    gamma: float, beta: float, epsilon: float, plans: int,
    state: int, action: int, reward: float, after: int, terminated: bool, learn: bool,
) -> int:  # fmt: skip
    if learn:
        q_step(q, state, action, q_target(q, reward, after, terminated, gamma), beta)
        pair = state * q.shape[1] + action
        if not places[pair]:
            places[-1] += 1
            places[pair] = places[-1]
        step = model[places[pair] - 1]
        step["state"], step["action"] = state, action
        step["reward"], step["after"], step["ended"] = reward, after, terminated
        for _ in range(plans):
            step = model[below(rng, places[-1])]
            target = q_target(q, step["reward"], step["after"], step["ended"], gamma)
            q_step(q, step["state"], step["action"], target, beta)
    return epsilon_greedy(q, after, epsilon, rng)
