"""Folds an episode into the counts, and forgets what the plant has stopped doing."""

import math

import numpy as np
from numpy.typing import NDArray

from controller.jit import inline, kernel
from controller.plant import Floats
from controller.tabular.counts import Ints, Records, count, edge_for
from controller.tabular.planner import Bytes, revisit

FINDINGS = np.dtype(
    [
        ("scale", "f8"),  # the largest reward, by size
        ("repeated", "i8"),  # pairs tried more than once
        ("chancy", "i8"),  # those among them whose outcome or reward varies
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
_IMPLAUSIBLE = math.log(1e-6)
_STRAYS_FOR_CHANGE = 5
_SECOND_LOOKS = 3


@inline
def ceiling_for(scale: float, gamma: float) -> float:
    """Twice what the largest reward seen could ever add up to: optimistic at any scale and sign."""
    return 2.0 * (scale or 1.0) / (1.0 - gamma)


@kernel
def absorb(
    journal: Records, edges: Records, tries: NDArray[np.uint32], first_in: Ints, used: Ints, pairs: Records,
    findings: Records, known: Ints, seen: Bytes, owed: Bytes,
    values: Floats, queue: Ints, flags: Bytes, plans: Records, start: int, end: int,
) -> int:  # fmt: skip
    """Count transitions `start` to `end`. Returns how far it got before the edges ran out of room."""
    found, plan, (states, actions) = findings[0], plans[0], owed.shape
    for index in range(start, end):
        if used[0] == len(edges):
            return index
        entry = journal[index % len(journal)]
        pair, node, reward = entry["pair"], entry["node"], entry["reward"]
        state = pair // actions
        for met in (np.int64(state), np.int64(node)):
            if not seen[met]:
                seen[met], known[plan["known"]] = 1, met
                plan["known"] += 1
                values[met] = plan["ceiling"] if met < states else 0.0
        revisit(queue, flags, plans, state)

        if abs(reward) > found["scale"]:
            found["scale"] = 1.5 * abs(reward)  # headroom, or noisy rewards would force many rebuilds
            plan["ceiling"], plan["rebuild"] = ceiling_for(found["scale"], plan["gamma"]), 1
        plan["floor"] = min(plan["floor"], reward if node >= states else reward / (1.0 - plan["gamma"]))

        edge = edge_for(edges, first_in, used, pair, node)
        news = not edges[edge]["weight"]
        changed = not news and _reward_moved(edges, pairs, edge, reward)
        count(edges, tries, edge, reward)
        outcomes, dropped = _forget(edges, tries, pair)
        chancy = outcomes > 1 or pairs[pair]["spread"] > 0.0
        if chancy and not pairs[pair]["chancy"]:
            # Chance or change? A few more tries will tell.
            owed[state, pair - state * actions] = max(owed[state, pair - state * actions], _SECOND_LOOKS)
        found["chancy"] += chancy - pairs[pair]["chancy"]
        pairs[pair]["chancy"] = chancy
        found["repeated"] += tries[pair] == 2
        found["changed"] |= changed or dropped
        plan["may_collapse"] |= news or changed or dropped
    return end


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
def _forget(edges: Records, tries: NDArray[np.uint32], pair: int) -> tuple[int, bool]:
    """Drop outcomes that have stayed away implausibly long. Returns how many remain, and if a usual one went."""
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
            if absent * math.log1p(-share) < _IMPLAUSIBLE:
                dropped |= share > 0.5
                edge["weight"] = 0.0
        if total > _MEMORY:
            edge["weight"] *= 0.5
        outcomes, link = outcomes + (edge["weight"] > 0.0), edge["sibling"]
        if not link:
            break
    return outcomes, dropped
