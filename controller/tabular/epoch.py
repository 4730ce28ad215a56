"""`epoch` for discrete plants: the paper's tick, counts and backward order, with expected backups.

`q` holds what the plant is known to be worth, with no optimism in it. `pull` leads to the pairs that are
owed tries (see survey.py), and has the wheel while any is within reach. It is free of rewards, so
exploration does not depend on their scale or sign.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from epochq.controller.jit import bind, inline, lean
from epochq.controller.learner import Arrays, Outcome
from epochq.controller.plant import Floats, Observation, Spec
from epochq.controller.policy import TablePolicy
from epochq.controller.rng import RngState, below, epsilon_greedy, uniform
from epochq.controller.settings import Settings
from epochq.controller.tabular.counts import Counts, Ints, Records
from epochq.controller.tabular.evidence import FINDINGS, PAIR, absorb, ruled_by_chance
from epochq.controller.tabular.planner import Bytes, Planner, owes, revisit
from epochq.controller.tabular.survey import FIRST_PATIENCE, SCHEDULE, review
from epochq.controller.tabular.table import TableLearner, best_value, q_step
from epochq.controller.ticks import Ticks

_BETA_WITH_CHANCE = 0.02
_PULL_BETA_WITH_CHANCE = 0.3
_PULL_GAMMA = 0.98
_TOLERANCE, _PULL_TOLERANCE = 1e-3, 0.1
_ADOPTED_WEIGHT = 4.0

_NOW = np.dtype(
    [
        ("gamma", "f8"),
        ("beta", "f8"),
        ("pull_beta", "f8"),
        ("epsilon", "f8"),
        ("state", "i8"),
        ("known", "i8"),  # nodes met
        ("debtors", "i8"),  # states among them that owe tries
        ("length", "i8"),  # transitions, in this episode
        ("paid", "i8"),  # debts, in this episode
        ("pulled", "i8"),  # steps led by the pull, in this episode
        ("fruitless", "i8"),  # steps since a debt was paid
    ]
)


class EpochOptions(Settings):
    gamma: float = Field(0.99, ge=0, lt=1)
    beta: float | None = Field(None, gt=0, le=1)
    """None: 1 while the plant seems deterministic, and small once it does not."""
    epsilon: float | None = Field(None, ge=0, le=1)
    """None: no random actions, and routine surveys in their place."""


class EpochLearner(TableLearner):
    Options = EpochOptions

    def __init__(self, spec: Spec, options: EpochOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        self.counts = counts = Counts(self.states, spec.actions)
        self.pull = np.zeros(self.q.shape)
        self.owed = np.zeros(self.q.shape, np.uint8)
        self._known = np.zeros(2 * self.states, np.int32)
        self._seen = np.zeros(2 * self.states, np.uint8)
        self._pairs = np.zeros(self.q.size, PAIR)
        self._findings = np.zeros(1, FINDINGS)
        self._schedule = np.zeros(1, SCHEDULE)
        self._schedule["patience"] = FIRST_PATIENCE
        self._now = np.zeros(1, _NOW)
        self._now["beta"] = self._now["pull_beta"] = 1.0
        self._worth = worth = Planner(self.q, counts, self._known, self.owed)
        worth.plan["gamma"], worth.plan["tolerance"] = options.gamma, _TOLERANCE
        self._ways = ways = Planner(self.pull, counts, self._known, self.owed)
        ways.plan[["gamma", "tolerance", "pull", "scale"]] = (_PULL_GAMMA, _PULL_TOLERANCE, 1, 1.0)
        self._apply_options()
        tick_with = (self.q, self.pull, self.owed, self._seen, self._known, self.rng_state, self._now)
        self._absorb_with = (
            *(counts.edges, counts.tries, counts.first_in, counts.used, self._pairs, self._findings),
            *(self._known, self.owed, worth.values, worth.queue, worth.flags, worth.plan, self._now),
        )
        self._end_with = (
            *(counts.edges, counts.tries, self._pairs, self._findings, self._known, self.owed, self.q),
            *(worth.values, ways.plan, self._schedule, self._now, options.beta is None),
        )
        self._tick = partial(bind(_tick, *tick_with, 0, 0.0, 0, False, False), *tick_with)
        self._absorb = bind(_absorb, self.in_states(), *self._absorb_with, 0)
        self._end = bind(_end, *self._end_with)

    def arrays(self) -> Arrays:
        own: Arrays = {"pull": self.pull, "owed": self.owed, "known": self._known, "seen": self._seen}
        own |= {
            "pairs": self._pairs,
            "findings": self._findings,
            "schedule": self._schedule,
            "now": self._now,
        }
        return (
            super().arrays()
            | self.counts.arrays()
            | self._worth.arrays("q")
            | self._ways.arrays("pull")
            | own
        )

    def begin(self, observation: Observation) -> int:
        return self.step(0, 0.0, observation, False, False)

    def step(
        self, action: int, reward: float, observation: Observation, terminated: bool, learn: bool
    ) -> int:
        return self._tick(action, reward, observation, terminated, learn)

    def absorb(self, ticks: Ticks) -> None:
        rows, done = self.in_states(ticks), 1
        while (done := self._absorb(rows, *self._absorb_with, done)) < len(rows):
            self.counts.grow()

    def end_episode(self, outcome: Outcome) -> None:
        self._end(*self._end_with)

    def sweep(self) -> bool:
        return self._worth.work() | self._ways.work()

    def policy(self) -> TablePolicy:
        policy = super().policy()
        tried = self.counts.tries.reshape(self.q.shape).any(axis=1)
        policy.values[tried] = np.nan_to_num(policy.values[tried])
        policy.values[~tried] = np.nan
        return policy

    def load(self, saved: Mapping[str, NDArray[Any]]) -> None:
        super().load(saved)
        self._apply_options()

    def adopt(self, saved: Mapping[str, NDArray[Any]]) -> None:
        super().adopt(saved)
        edges = self.counts.edges
        totals = np.bincount(edges["pair"], edges["weight"], self.q.size)
        edges["weight"] *= _ADOPTED_WEIGHT / np.maximum(totals, _ADOPTED_WEIGHT)[edges["pair"]]
        self._schedule["patience"], self._schedule["calm_steps"] = FIRST_PATIENCE, 0

    def _apply_options(self) -> None:
        options, plan, now = self.options, self._worth.plan, self._now
        if plan["gamma"] != options.gamma:
            plan["floor"] *= max(1.0, (1 - plan["gamma"].item()) / (1 - options.gamma))
            plan["gamma"], plan["rebuild"] = options.gamma, 1
        now["gamma"], now["epsilon"] = options.gamma, options.epsilon or 0.0
        now["beta"] = options.beta or now["beta"]
        self._schedule["routine"] = options.epsilon is None


@lean
def _tick(
    q: Floats, pull: Floats, owed: Bytes, seen: Bytes, known: Ints, rng: RngState,
    nows: Records, action: int, reward: float, after: int, terminated: bool, learn: bool,
) -> int:  # fmt: skip
    now, node = nows[0], after + terminated * len(q)
    state, now["state"] = now["state"], after
    if not seen[node]:
        seen[node], known[now["known"]] = 1, node
        now["known"] += 1
        if not terminated:
            owed[after] = 1
            q[after] = best_value(
                q, state
            )  # a guess until the sweep, so that the way here is not written off
            now["debtors"] += 1
    if learn:
        q_step(
            q,
            state,
            action,
            reward if terminated else reward + now["gamma"] * best_value(q, after),
            now["beta"],
        )
        if now["debtors"]:
            _follow_pull(pull, owed, nows, state, action, after, terminated)
    if now["epsilon"] and uniform(rng) < now["epsilon"]:
        return below(rng, q.shape[1])
    if now["debtors"]:
        if owes(owed, after):
            return epsilon_greedy(owed, after, 0.0, rng)
        # The pull goes stale within an episode. When it leads nowhere, it takes turns with the known way.
        if now["fruitless"] // now["known"] % 2 == 0 and best_value(pull, after) > 0.0:
            now["pulled"] += 1
            return epsilon_greedy(pull, after, 0.0, rng)
    return epsilon_greedy(q, after, 0.0, rng)


@inline
def _follow_pull(
    pull: Floats, owed: Bytes, nows: Records, state: int, action: int, after: int, terminated: bool
) -> None:
    now = nows[0]
    beta = now["pull_beta"] if pull[state, action] else 1.0
    now["fruitless"] += 1
    if owed[state, action]:
        owed[state, action] -= 1
        now["debtors"] -= not owes(owed, state)
        now["paid"] += 1
        now["fruitless"] = 0
    ahead = 0.0 if terminated else 1.0 if owes(owed, after) else best_value(pull, after)
    q_step(pull, state, action, _PULL_GAMMA * ahead, beta)


@lean
def _absorb(
    ticks: Records, edges: Records, tries: Any, first_in: Ints, used: Ints, pairs: Records, findings: Records,
    known: Ints, owed: Bytes, values: Floats, queue: Ints, flags: Bytes, plans: Records, nows: Records,
    start: int,
) -> int:  # fmt: skip
    """Returns how far it got before the edges ran out of room."""
    now, plan = nows[0], plans[0]
    if 2 * plan["known"] < now["known"]:  # most of the plant is new
        plan["rebuild"] = 1
    for node in known[plan["known"] : now["known"]]:
        if node < len(owed):
            values[node] = plan["floor"]
            revisit(queue, flags, plans, node)
    plan["known"] = now["known"]
    return absorb(
        ticks, edges, tries, first_in, used, pairs, findings, owed, queue, flags, plans, nows, start
    )


@lean
def _end(
    edges: Records, tries: Any, pairs: Records, findings: Records, known: Ints, owed: Bytes, q: Floats,
    values: Floats, pull_plans: Records, schedules: Records, nows: Records, choose_beta: bool,
) -> None:  # fmt: skip
    now, pull_plan = nows[0], pull_plans[0]
    pull_plan["known"] = now["known"]
    surveyed = review(edges, tries, pairs, findings, known, owed, q, values, schedules, nows)
    if not now["debtors"]:
        pull_plan["rebuild"] = 0
    elif surveyed or now["paid"] or now["pulled"] or findings[0]["news"]:
        pull_plan["rebuild"] = 1
    chance = ruled_by_chance(findings)
    now["pull_beta"] = _PULL_BETA_WITH_CHANCE if chance else 1.0
    if choose_beta:
        now["beta"] = _BETA_WITH_CHANCE if chance else 1.0
    findings[0]["news"] = now["length"] = now["paid"] = now["pulled"] = now["fruitless"] = 0
