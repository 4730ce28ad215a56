"""Folds an episode into the counts, and forgets what the plant has stopped doing."""

import math

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import inline, lean
from epochq.controller.tabular.counts import Ints, Records, count, edge_for, is_transition, transition
from epochq.controller.tabular.planner import Bytes, owes, revisit

FINDINGS = np.dtype(
    [
        ("repeated", "i8"),  # pairs tried more than once
        ("chancy", "i8"),  # those among them whose outcome or reward varies
        ("news", "i8"),  # this episode showed something for the first time
        ("changed", "i8"),  # the plant no longer does something that it used to
    ]
)
PAIR = np.dtype(
    [
        ("spread", "f4"),  # how far rewards fall from their mean, on average
        ("strays", "i2"),  # rewards in a row far above (+) or below (-) their mean
        ("chancy", "i2"),
    ]
)

_MEMORY = 2000.0  # a pair's counts are halved here, so that slow drift is followed
_IMPLAUSIBLE, _IMPLAUSIBLE_WITHOUT_CHANCE = math.log(1e-6), math.log(1e-3)
_STRAYS_FOR_CHANGE = 5
_SECOND_LOOKS = 3


@inline
def ruled_by_chance(findings: Records) -> bool:
    many: bool = findings[0]["chancy"] > 2 + 0.05 * findings[0]["repeated"]
    return many


@lean
def absorb(
    ticks: Records, edges: Records, tries: NDArray[np.uint32], first_in: Ints, used: Ints, pairs: Records,
    findings: Records, owed: Bytes, queue: Ints, flags: Bytes, plans: Records, nows: Records, start: int,
) -> int:  # fmt: skip
    """Count the ticks from row `start` on. Returns how far it got before the edges ran out of room."""
    found, plan, now, (states, actions) = findings[0], plans[0], nows[0], owed.shape
    implausible = _IMPLAUSIBLE if ruled_by_chance(findings) else _IMPLAUSIBLE_WITHOUT_CHANCE
    for index in range(start, len(ticks)):
        if used[0] == len(edges):
            return index
        if not is_transition(ticks, index):
            continue
        pair, node, reward = transition(ticks, index, states, actions)
        now["length"] += 1
        state, action = divmod(pair, actions)
        revisit(queue, flags, plans, state)
        plan["scale"] = max(plan["scale"], abs(reward))
        worst = reward if node >= states else reward / (1.0 - plan["gamma"])
        if worst < plan["floor"]:
            plan["floor"], plan["rebuild"] = worst, 1

        edge = edge_for(edges, first_in, used, pair, node)
        news = not edges[edge]["weight"]
        changed = not news and _reward_moved(edges, pairs, edge, reward)
        count(edges, tries, edge, reward)
        outcomes, dropped = _forget(edges, tries, pair, implausible)
        chancy = outcomes > 1 or pairs[pair]["spread"] > 0.0
        if chancy and not pairs[pair]["chancy"]:  # chance or change? A few more tries will tell
            found["news"] = 1
            now["debtors"] += not owes(owed, state)
            owed[state, action] = max(owed[state, action], _SECOND_LOOKS)
        found["chancy"] += chancy - pairs[pair]["chancy"]
        pairs[pair]["chancy"] = chancy
        found["repeated"] += tries[pair] == 2
        found["news"] |= news
        found["changed"] |= changed or dropped
        plan["may_collapse"] |= changed or dropped or (news and tries[pair] > 1)
    return len(ticks)


@inline
def _reward_moved(edges: Records, pairs: Records, edge: int, reward: float) -> bool:
    """Start an edge's mean afresh after a run of rewards far to one side of it."""
    outcome = edges[edge]
    record = pairs[outcome["pair"]]
    error = reward - outcome["reward"]
    if abs(error) <= 1e-9 * abs(reward):
        error = 0.0
    side = 0 if abs(error) <= 8.0 * record["spread"] else 1 if error > 0.0 else -1
    record["strays"] = record["strays"] + side if side * record["strays"] > 0 else side
    moved: bool = abs(record["strays"]) >= _STRAYS_FOR_CHANGE
    if moved:
        outcome["reward"], record["spread"], record["strays"] = reward, 0.0, 0
    else:
        record["spread"] += (abs(error) - record["spread"]) / outcome["weight"]
    return moved


@inline
def _forget(edges: Records, tries: NDArray[np.uint32], pair: int, implausible: float) -> tuple[int, bool]:
    """Drop outcomes that are implausibly overdue. Returns how many remain, and if a usual one went."""
    total, link = 0.0, pair
    while True:
        total, link = total + edges[link]["weight"], edges[link]["sibling"]
        if not link:
            break
    outcomes, dropped, link = 0, False, pair
    while True:
        edge = edges[link]
        absent = np.int64(tries[pair]) - np.int64(edge["last_try"])
        if absent and edge["weight"]:
            share = edge["weight"] / (max(total - absent, edge["weight"]) + 1.0)
            if absent * math.log1p(-share) < implausible:
                dropped |= share > 0.5
                edge["weight"] = 0.0
        if total > _MEMORY:
            edge["weight"] *= 0.5
        outcomes, link = outcomes + (edge["weight"] > 0.0), edge["sibling"]
        if not link:
            break
    return outcomes, dropped
