"""Barto, Sutton and Anderson's actor-critic (1983), for any number of actions and any reward.

Their actor has one weight per box, and pushes right with the logistic of it. Here that weight is the
difference between two preferences in `q`, and the choice is a softmax: with two actions it is the same rule.

Their plant pays nothing until it fails, and then -1. Other rewards are brought to that form: a steady income
is taken off (and its loss charged at the end), and the actor's step is divided by the largest reward left.
For a plant that pays 1 a tick until it fails, that gives exactly their numbers.
"""

import math

import numpy as np
from pydantic import Field

from epochq.controller.baselines.base import KernelLearner
from epochq.controller.baselines.traces import clear, credit, new_traces
from epochq.controller.jit import inline, lean
from epochq.controller.learner import Arrays
from epochq.controller.plant import Floats, Spec
from epochq.controller.policy import TablePolicy
from epochq.controller.rng import RngState, uniform
from epochq.controller.settings import Settings
from epochq.controller.tabular.counts import Records
from epochq.controller.tabular.table import best_value

_PAY = np.dtype(
    [
        ("income", "f8"),  # the first reward that did not end an episode, unless it was a cost
        ("largest", "f8"),
        ("known", "?"),
    ]
)


class ActorCriticOptions(Settings):
    alpha: float | None = Field(None, gt=0, le=1e9)
    """The actor's step size. Their 1000 for a plant with sensors; in a maze that locks in loops, so 20."""
    beta: float = Field(0.5, gt=0, le=1)
    """The critic's step size."""
    gamma: float = Field(0.95, ge=0, lt=1)
    actor_decay: float = Field(0.9, ge=0, lt=1)
    critic_decay: float = Field(0.8, ge=0, lt=1)
    cutoff: float = Field(1e-6, ge=0, lt=1)


class ActorCriticLearner(KernelLearner):
    Options = ActorCriticOptions

    def __init__(self, spec: Spec, options: ActorCriticOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        self.critic = np.zeros((self.states, 1))
        self._pay = np.zeros(1, _PAY)
        alpha = options.alpha or (1000.0 if spec.sensors else 20.0)
        # Their traces rise by (1 - decay) at a visit, and the actor's by half of that.
        actor = (alpha * (1 - options.actor_decay) / 2, options.actor_decay)
        critic = (options.beta * (1 - options.critic_decay), options.critic_decay)
        arrays = (self.q, self.rng_state, self.critic, self._pay)
        traces = (new_traces(self.q.size), new_traces(self.states))
        self.compile_tick(_tick, *arrays, *traces, options.gamma, *actor, *critic, options.cutoff)

    def arrays(self) -> Arrays:
        return super().arrays() | {"critic": self.critic, "pay": self._pay}

    def policy(self) -> TablePolicy:
        policy = super().policy()
        values = self.critic[:, 0] + self._pay["income"] / (1 - self.options.gamma)
        np.copyto(policy.values, values, where=~np.isnan(policy.values))
        return policy


@inline
def _softmax(preferences: Floats, state: int, rng: RngState) -> int:
    best, total, chosen = best_value(preferences, state), 0.0, 0
    for action in range(preferences.shape[1]):
        gap = preferences[state, action] - best
        if gap > -40.0:  # anything less is lost in rounding
            weight = math.exp(gap)
            total += weight
            if uniform(rng) * total < weight:
                chosen = action
    return chosen


@lean
def _tick(
    preferences: Floats, rng: RngState, critic: Floats, pays: Records,
    actor_traces: Records, critic_traces: Records,
    gamma: float, alpha: float, actor_decay: float, beta: float, critic_decay: float, cutoff: float,
    state: int, action: int, reward: float, after: int, terminated: bool, learn: bool,
) -> int:  # fmt: skip
    if learn:
        pay = pays[0]
        if not (pay["known"] or terminated):
            pay["income"], pay["known"] = max(reward, 0.0), True
        reward -= pay["income"] / (1 - gamma) if terminated else pay["income"]
        pay["largest"] = max(pay["largest"], abs(reward))
        surprise = (reward if terminated else reward + gamma * critic[after, 0]) - critic[state, 0]
        change = alpha * surprise / pay["largest"] if surprise else 0.0
        credit(preferences, actor_traces, state, action, change, actor_decay, cutoff, False)
        credit(critic, critic_traces, state, 0, beta * surprise, critic_decay, cutoff, False)
    else:
        clear(actor_traces)
        clear(critic_traces)
    return _softmax(preferences, after, rng)
