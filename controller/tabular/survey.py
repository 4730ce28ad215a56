"""When to go and look again.

Exploration is a debt: a pair that is *owed* tries draws the agent to it, and is tried on arrival. Every
pair starts by owing one. A *survey* hands out new debts. On a plant with chance, the first surveys follow
each other at once, and raise the tries that every pair has had. Later ones only look for change, and wait
until they take a small share of the steps. Seeing a change starts one at once.
"""

import numpy as np
from numpy.typing import NDArray

from controller.jit import inline, kernel
from controller.tabular.counts import Ints, Records
from controller.tabular.planner import Bytes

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
_EAGER_QUOTA = 16
_MAX_QUOTA = 128
_COSTLY_EVERY = 4
_GIVE_UP_AFTER = 10


@kernel
def review(
    edges: Records, tries: NDArray[np.uint32], pairs: Records, findings: Records, known: Ints, owed: Bytes,
    plans: Records, schedules: Records, steps: int, paid: bool,
) -> bool:  # fmt: skip
    """Book an episode, and start a survey if one is due. Returns whether the plant seems ruled by chance."""
    found, plan, schedule = findings[0], plans[0], schedules[0]
    schedule["busy_steps"] += steps * paid
    schedule["calm_steps"] += steps * (not paid)
    schedule["calm_episodes"] = 0 if paid else schedule["calm_episodes"] + 1
    plan["may_collapse"] |= paid
    chance: bool = found["chancy"] > 2 + 0.05 * found["repeated"]

    eager = chance and schedule["quota"] < _EAGER_QUOTA and not paid
    rested = schedule["calm_steps"] > schedule["patience"] * max(schedule["busy_steps"], plan["known"])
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
    elif schedule["calm_episodes"] != _GIVE_UP_AFTER or not chance:
        return chance

    # Without a survey, this forgives the debts that chance has kept out of reach.
    thorough = found["changed"] or schedule["surveys"] % _COSTLY_EVERY == 0
    states, actions = owed.shape
    for index in range(plan["known"]):
        state = known[index]
        for action in range(actions if state < states else 0):
            pair = state * actions + action
            debt = int(tries[pair] == 0)
            if survey and not eager and (thorough or not _costly(edges, states, actions, pair)):
                debt = 1
            if survey and (chance or pairs[pair]["chancy"]):
                debt = max(debt, schedule["quota"] - np.int64(tries[pair]))
            owed[state, action] = debt
    found["changed"], plan["rebuild"] = 0, 1
    return chance


@inline
def _costly(edges: Records, states: int, actions: int, pair: int) -> bool:
    """Whether a pair ends the episode, or pays less than another move from its state: a pit, or a crash."""
    first = pair - pair % actions
    costly: bool = edges[pair]["node"] >= states
    for other in range(first, first + actions):
        costly |= edges[other]["node"] < states and edges[other]["reward"] > edges[pair]["reward"]
    return costly
