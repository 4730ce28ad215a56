"""When to go and look again.

Exploration is a debt: a pair that is *owed* tries draws the agent to it, and is tried on arrival. Every
pair starts by owing one. A *survey* hands out new debts. On a plant with chance, the first surveys follow
each other at once, and raise the tries that every pair has had. Later ones wait until they take a small
share of the steps. Seeing a change starts one at once.
"""

import math

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import inline, lean
from epochq.controller.plant import Floats
from epochq.controller.tabular.counts import Ints, Records
from epochq.controller.tabular.evidence import ruled_by_chance
from epochq.controller.tabular.planner import Bytes, owes

SCHEDULE = np.dtype(
    [
        ("surveys", "i8"),
        ("quota", "i8"),  # tries that every pair should have had, on a plant with chance
        ("busy_steps", "i8"),  # in this survey's episodes that paid a debt
        ("calm_steps", "i8"),  # in those that paid none
        ("calm_episodes", "i8"),  # in a row
        ("patience", "f8"),  # calm steps to wait for each busy one
        ("routine", "i8"),  # 0 turns off the surveys that only look for change
    ]
)

FIRST_PATIENCE = 3.0
_MAX_PATIENCE = 20.0
_EAGER_QUOTA = 8
_MAX_QUOTA = 255
_COSTLY_EVERY = 4
_GIVE_UP_AFTER = 10


@lean
def review(
    edges: Records, tries: NDArray[np.uint32], pairs: Records, findings: Records,
    known: Ints, owed: Bytes, q: Floats, values: Floats, schedules: Records, nows: Records,
) -> bool:  # fmt: skip
    """Book an episode, and start a survey if one is due. Returns whether the debts were changed."""
    found, schedule, now = findings[0], schedules[0], nows[0]
    chance, paid = ruled_by_chance(findings), now["paid"] > 0
    schedule["busy_steps"] += now["length"] * paid
    schedule["calm_steps"] += now["length"] * (not paid)
    schedule["calm_episodes"] = 0 if paid else schedule["calm_episodes"] + 1

    eager = (
        chance and schedule["quota"] < _EAGER_QUOTA and (not now["debtors"] or schedule["calm_episodes"] > 2)
    )
    rested = schedule["calm_steps"] > schedule["patience"] * max(schedule["busy_steps"], now["known"])
    survey = found["changed"] or eager or (schedule["routine"] and rested)
    if survey:
        if found["changed"]:
            schedule["patience"] = FIRST_PATIENCE
        elif not eager:
            schedule["patience"] = min(1.5 * schedule["patience"], _MAX_PATIENCE)
        schedule["surveys"] += 1
        if found["chancy"] and not found["changed"]:
            schedule["quota"] = min(max(4, 2 * schedule["quota"]), _MAX_QUOTA)
        schedule["busy_steps"] = schedule["calm_steps"] = schedule["calm_episodes"] = 0
    elif not (found["chancy"] and now["debtors"] and schedule["calm_episodes"] == _GIVE_UP_AFTER):
        return False

    # Without a survey, this forgives the debts that chance has kept out of reach.
    thorough = found["changed"] or schedule["surveys"] % _COSTLY_EVERY == 0
    states, actions = owed.shape
    found["changed"] = now["debtors"] = 0
    for state in known[: now["known"]]:
        if state >= states:
            continue
        first = state * actions
        # Often visited states are worth knowing better.
        quota = min(schedule["quota"], 2.0 * math.sqrt(tries[first : first + actions].sum()))
        doubt = math.sqrt(1.0 + 0.5 * schedule["surveys"]) * _stakes(edges, pairs, values, first, actions)
        for action in range(actions):
            pair, debt = first + action, 0
            if survey:
                routine = not eager and (thorough or not _costly(edges, states, actions, pair))
                debt = int(routine or not tries[pair])
                if chance or pairs[pair]["chancy"]:
                    # An action that is clearly worse needs only the tries that make it clear.
                    lag = values[state] - q[state, action]
                    wanted = (doubt / lag) ** 2 if lag * math.sqrt(quota) > doubt else quota
                    debt = max(debt, int(wanted) - int(np.int64(tries[pair])))
            owed[state, action] = debt
        now["debtors"] += owes(owed, state)
    return True


@inline
def _stakes(edges: Records, pairs: Records, values: Floats, first: int, actions: int) -> float:
    """How far apart the best and the worst things are that have come of acting in a state."""
    best, worst = -np.inf, np.inf
    for pair in range(first, first + actions):
        link = pair
        while True:
            if edges[link]["weight"]:
                worth = edges[link]["reward"] + values[edges[link]["node"]]
                best = max(best, worth + 2.0 * pairs[pair]["spread"])
                worst = min(worst, worth - 2.0 * pairs[pair]["spread"])
            link = edges[link]["sibling"]
            if not link:
                break
    return best - worst if best > worst else np.inf


@inline
def _costly(edges: Records, states: int, actions: int, pair: int) -> bool:
    """Whether a pair ends the episode, or pays less than another move from its state: a pit, or a crash."""
    first = pair - pair % actions
    costly: bool = edges[pair]["node"] >= states
    for other in range(first, first + actions):
        costly |= edges[other]["node"] < states and edges[other]["reward"] > edges[pair]["reward"]
    return costly
