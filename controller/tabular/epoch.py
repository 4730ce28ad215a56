"""`epoch` for discrete plants: the paper's tick, counts and backward order, with expected backups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from controller.chance import Dice, below, epsilon_greedy, uniform
from controller.jit import bind, kernel
from controller.learner import Arrays, Outcome
from controller.plant import Floats, Observation, Spec
from controller.policy import Policy
from controller.settings import Settings
from controller.tabular.counts import Counts, Records, note
from controller.tabular.evidence import FINDINGS, PAIR, absorb, ceiling_for
from controller.tabular.planner import Bytes, Planner, owes
from controller.tabular.survey import FIRST_PATIENCE, SCHEDULE, review
from controller.tabular.table import TableLearner, best_value, q_step

_BETA_WITH_CHANCE = 0.1
_TOLERANCE_TO_ACT = 1e-2
_TOLERANCE_TO_REPORT = 1e-4
_ADOPTED_WEIGHT = 4.0

_TICK = np.dtype(
    [
        ("gamma", "f8"),
        ("beta", "f8"),
        ("epsilon", "f8"),
        ("ceiling", "f8"),
        ("state", "i8"),
        ("length", "i8"),  # of the journal
        ("paid", "i8"),  # debts, in this episode
    ]
)


class EpochOptions(Settings):
    gamma: float = Field(0.99, ge=0, lt=1)
    beta: float | None = Field(None, gt=0, le=1)
    """None: 1 while the plant seems deterministic, and the paper's 0.1 once it does not."""
    epsilon: float | None = Field(None, ge=0, le=1)
    """None: no random actions, and routine surveys in their place."""


class EpochLearner(TableLearner):
    """`q` drives the plant and includes the pull of owed tries. `policy` is solved without it."""

    Options = EpochOptions

    def __init__(self, spec: Spec, options: EpochOptions, seed: int) -> None:
        super().__init__(spec, options, seed)
        self.counts = counts = Counts(self.states, spec.actions, spec.max_steps)
        self.owed = np.ones(self.q.shape, np.uint8)
        self._known = np.zeros(2 * self.states, np.int32)
        self._seen = np.zeros(2 * self.states, np.uint8)
        self._pairs = np.zeros(self.q.size, PAIR)
        self._findings = np.zeros(1, FINDINGS)
        self._schedule = np.zeros(1, SCHEDULE)
        self._schedule["patience"] = FIRST_PATIENCE
        self._now = np.zeros(1, _TICK)
        self.planner = planner = Planner(
            self.q, counts, self._known, self.owed, options.gamma, _TOLERANCE_TO_ACT
        )
        self._apply_options()
        self._tick_with = (self.q, self.owed, self.dice, counts.journal, self._now)
        self._end_with = (
            *(counts.journal, counts.edges, counts.tries, counts.first_in, counts.used, self._pairs),
            *(self._findings, self._known, self._seen, self.owed),
            *(planner.values, planner.queue, planner.flags, planner.plan),
            *(self._schedule, self._now, options.beta is None),
        )
        self._tick = bind(_tick, *self._tick_with, 0, 0.0, 0, False, False)
        self._end = bind(_end, *self._end_with, 0)

    def arrays(self) -> Arrays:
        own = {"owed": self.owed, "known": self._known, "seen": self._seen, "pairs": self._pairs}
        own |= {"findings": self._findings, "schedule": self._schedule, "now": self._now}
        return super().arrays() | self.counts.arrays() | self.planner.arrays() | own

    def begin(self, observation: Observation) -> int:
        return self.step(0, 0.0, observation, False, False)

    def step(
        self, action: int, reward: float, observation: Observation, terminated: bool, learn: bool
    ) -> int:
        q, owed, dice, journal, now = self._tick_with
        return self._tick(q, owed, dice, journal, now, action, reward, observation, terminated, learn)

    def end_episode(self, outcome: Outcome) -> None:
        done = 0
        while (done := self._end(*self._end_with, done)) >= 0:
            self.counts.grow()

    def sweep(self) -> bool:
        return self.planner.work()

    def policy(self) -> Policy:
        q = np.full_like(self.q, -np.inf)
        nothing_owed = np.zeros(self.owed.shape, np.uint8)
        solver = Planner(q, self.counts, self._known, nothing_owed, self.options.gamma, _TOLERANCE_TO_REPORT)
        for field in ("ceiling", "floor", "known"):
            solver.plan[field] = self.planner.plan[field]
        solver.plan["rebuild"] = 1
        while solver.work():
            pass
        return self.policy_from(q)

    def load(self, saved: Mapping[str, NDArray[Any]]) -> None:
        super().load(saved)
        self._apply_options()

    def adopt(self, saved: Mapping[str, NDArray[Any]]) -> None:
        self.load(saved)
        edges = self.counts.edges
        totals = np.bincount(edges["pair"], edges["weight"], self.q.size)
        edges["weight"] *= _ADOPTED_WEIGHT / np.maximum(totals, _ADOPTED_WEIGHT)[edges["pair"]]
        self._schedule["patience"], self._schedule["calm_steps"] = FIRST_PATIENCE, 0

    def _apply_options(self) -> None:
        options, plan, now = self.options, self.planner.plan, self._now
        if plan["gamma"] != options.gamma:
            plan["floor"] *= max(1.0, (1 - plan["gamma"].item()) / (1 - options.gamma))
            plan["gamma"], plan["rebuild"] = options.gamma, 1
        plan["ceiling"] = now["ceiling"] = ceiling_for.py_func(self._findings["scale"].item(), options.gamma)
        now["gamma"], now["epsilon"] = options.gamma, options.epsilon or 0.0
        now["beta"] = options.beta or now["beta"].item() or 1.0
        self._schedule["routine"] = options.epsilon is None


@kernel
def _tick(
    q: Floats, owed: Bytes, dice: Dice, journal: Records, nows: Records,
    action: int, reward: float, after: int, terminated: bool, learn: bool,
) -> int:  # fmt: skip
    now = nows[0]
    state, now["state"] = now["state"], after
    if learn:
        if owed[state, action]:
            owed[state, action] -= 1
            now["paid"] += 1
        future = 0.0 if terminated else now["ceiling"] if owes(owed, after) else best_value(q, after)
        target = reward + now["gamma"] * future
        if q[state, action] == 0.0 or q[state, action] == -np.inf:  # nothing to average with
            q[state, action] = target
        q_step(q, state, action, target, now["beta"])
        note(journal, now["length"], state * q.shape[1] + action, after + terminated * len(q), reward)
        now["length"] += 1
    if now["epsilon"] and uniform(dice) < now["epsilon"]:
        return below(dice, q.shape[1])
    return (
        epsilon_greedy(owed, after, 0.0, dice) if owes(owed, after) else epsilon_greedy(q, after, 0.0, dice)
    )


@kernel
def _end(
    journal: Records, edges: Records, tries: Any, first_in: Any, used: Any, pairs: Records,
    findings: Records, known: Any, seen: Bytes, owed: Bytes,
    values: Floats, queue: Any, flags: Bytes, plans: Records,
    schedules: Records, nows: Records, choose_beta: bool, done: int,
) -> int:  # fmt: skip
    """Returns -1, or how far it got before the edges ran out of room."""
    now = nows[0]
    start = max(done, now["length"] - len(journal))
    done = absorb(
        journal, edges, tries, first_in, used, pairs, findings, known, seen, owed,
        values, queue, flags, plans, start, now["length"],
    )  # fmt: skip
    if done < now["length"]:
        return done
    chance = review(
        edges, tries, pairs, findings, known, owed, plans, schedules, now["length"], now["paid"] > 0
    )
    if choose_beta:
        now["beta"] = _BETA_WITH_CHANCE if chance else 1.0
    now["ceiling"], now["length"], now["paid"] = plans[0]["ceiling"], 0, 0
    return -1
