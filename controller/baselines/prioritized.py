"""Prioritized sweeping: after each real step, eq. 1 for the N remembered steps whose error is largest.

Pairs are numbered from 1 here, so that zero means none and the system commits no memory for the unseen.
"""

import numpy as np
from pydantic import Field

from epochq.controller.baselines.base import KernelLearner
from epochq.controller.jit import inline, lean
from epochq.controller.learner import Arrays
from epochq.controller.plant import Floats, Spec
from epochq.controller.rng import RngState, epsilon_greedy
from epochq.controller.tabular.counts import Ints, Records
from epochq.controller.tabular.table import TableOptions, best_value, q_step, q_target

_MEMORY = np.dtype(
    [
        ("reward", "f8"),
        ("state", "i4"),
        ("action", "i4"),
        ("after", "i4"),  # 1 + the next state; 0 if the episode ended, or the pair is untried
        ("next", "i4"),  # the list of pairs that lead to the same state
        ("previous", "i4"),
        ("place", "i4"),  # in the queue
    ]
)
_QUEUED = np.dtype([("priority", "f8"), ("pair", "i8")])


class PrioritizedOptions(TableOptions):
    planning_steps: int = Field(50, ge=1, le=100_000)
    """The paper's N."""
    theta: float = Field(1e-4, ge=0)
    """An error must be above this to join the queue."""


class PrioritizedLearner(KernelLearner):
    """The model is the last outcome of each pair. A real step changes Q only by way of the queue."""

    Options = PrioritizedOptions

    def __init__(self, spec: Spec, options: PrioritizedOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        self.model = np.zeros(self.q.size + 1, _MEMORY)
        self._first_in = np.zeros(self.states + 1, np.int32)
        self.queue = np.zeros(self.q.size + 1, _QUEUED)
        """A binary max-heap from place 1. Place 0 holds its length, as `pair`."""
        rates = (options.gamma, options.beta, options.epsilon, options.theta, options.planning_steps)
        self.compile_tick(_tick, self.q, self.rng_state, self.model, self._first_in, self.queue, *rates)

    def arrays(self) -> Arrays:
        return super().arrays() | {"model": self.model, "first_in": self._first_in, "queue": self.queue}


@inline
def _lead_to(model: Records, first_in: Ints, pair: int, after: int) -> None:
    """Move `pair` to the list of `after`. Entry 0 of the model takes the writes past a list's ends."""
    step = model[pair]
    if step["after"]:
        model[step["previous"]]["next"], model[step["next"]]["previous"] = step["next"], step["previous"]
        if first_in[step["after"]] == pair:
            first_in[step["after"]] = step["next"]
    step["after"] = after
    if after:
        step["previous"], step["next"] = 0, first_in[after]
        model[first_in[after]]["previous"] = pair
        first_in[after] = pair


@inline
def _put(queue: Records, model: Records, place: int, pair: int, priority: float) -> None:
    queue[place]["pair"], queue[place]["priority"] = pair, priority
    model[pair]["place"] = place


@inline
def _push(queue: Records, model: Records, pair: int, priority: float) -> None:
    """A pair that is queued already keeps the higher of its two priorities."""
    place = model[pair]["place"]
    if not place:
        queue[0]["pair"] += 1
        place = queue[0]["pair"]
    else:
        priority = max(priority, queue[place]["priority"])
    while place > 1 and queue[place >> 1]["priority"] < priority:
        _put(queue, model, place, queue[place >> 1]["pair"], queue[place >> 1]["priority"])
        place >>= 1
    _put(queue, model, place, pair, priority)


@inline
def _pop(queue: Records, model: Records) -> int:
    top: int = queue[1]["pair"]
    length = queue[0]["pair"] - 1
    queue[0]["pair"] = length
    pair, priority, place = queue[length + 1]["pair"], queue[length + 1]["priority"], 1
    while 2 * place <= length:
        child = 2 * place
        child += queue[child + 1]["priority"] > queue[child]["priority"]  # at worst the old last: no move
        if queue[child]["priority"] <= priority:
            break
        _put(queue, model, place, queue[child]["pair"], queue[child]["priority"])
        place = child
    _put(queue, model, place, pair, priority)
    model[top]["place"] = 0
    return top


@lean
def _tick(
    q: Floats, rng: RngState, model: Records, first_in: Ints, queue: Records,
    gamma: float, beta: float, epsilon: float, theta: float, plans: int,
    state: int, action: int, reward: float, after: int, terminated: bool, learn: bool,
) -> int:  # fmt: skip
    if learn:
        pair = 1 + state * q.shape[1] + action
        model[pair]["state"], model[pair]["action"], model[pair]["reward"] = state, action, reward
        _lead_to(model, first_in, pair, 0 if terminated else 1 + after)
        error = abs(q_target(q, reward, after, terminated, gamma) - q[state, action])
        if error > theta:
            _push(queue, model, pair, error)
        for _ in range(plans):
            if not queue[0]["pair"]:
                break
            pair = _pop(queue, model)
            step = model[pair]
            target = q_target(q, step["reward"], step["after"] - 1, step["after"] == 0, gamma)
            q_step(q, step["state"], step["action"], target, beta)
            error = abs(target - q[step["state"], step["action"]])
            if error > theta:  # a step of β < 1 leaves most of the error
                _push(queue, model, pair, error)
            future, pair = gamma * best_value(q, step["state"]), first_in[1 + step["state"]]
            while pair:
                before = model[pair]
                error = abs(before["reward"] + future - q[before["state"], before["action"]])
                if error > theta:
                    _push(queue, model, pair, error)
                pair = before["next"]
    return epsilon_greedy(q, after, epsilon, rng)
