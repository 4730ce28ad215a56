"""Expected backups over the counts, in slices, until the values settle.

A change spreads backwards through a queue. Values that have to *fall* would creep down round every loop at
the rate γ, so when that drags on they are rebuilt from below instead: outward from the best sources of
value, then from whatever is left. On a deterministic plant that takes one backup per state.

The same backups give the *pull* of unexplored places: there the rewards count for nothing, and a state
with tries still owed is worth 1.
"""

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import bind, inline, lean
from epochq.controller.learner import Arrays
from epochq.controller.plant import Floats
from epochq.controller.tabular.counts import Counts, Ints, Records
from epochq.controller.tabular.prefetch import prefetch

Bytes = NDArray[np.uint8]

_SLICE = 2000  # edges looked at

SETTLING, CLEARING, FROM_SOURCES, FROM_REST = range(4)
_QUEUED, _REACHED = 1, 2

PLAN = np.dtype(
    [
        ("gamma", "f8"),
        ("tolerance", "f8"),  # a share of what one step changes a value by
        ("pull", "i8"),
        ("scale", "f8"),  # the largest reward, by size
        ("floor", "f8"),  # no value is lower, and this is what an untried pair is worth
        ("best_end", "f8"),
        ("known", "i8"),
        ("head", "i8"),
        ("size", "i8"),
        ("stage", "i8"),
        ("cursor", "i8"),
        ("backups", "i8"),  # since the values were last at rest
        ("may_collapse", "i8"),  # something has happened that can take much value away
        ("rebuild", "i8"),
    ]
)


class Planner:
    """Keeps `q` at the values that the counts imply. `known` lists the nodes seen so far."""

    def __init__(self, q: Floats, counts: Counts, known: Ints, owed: Bytes) -> None:
        self.values = np.zeros(2 * len(q))
        self.queue = np.zeros(len(q), np.int32)
        self.flags = np.zeros(len(q), np.uint8)
        self.plan = np.zeros(1, PLAN)
        own = (self.values, self.queue, self.flags, self.plan, np.zeros(q.shape[1]))
        self._with = (q, counts.edges, counts.first_in, known, owed, *own)
        self._settle = bind(_settle, *self._with)

    def arrays(self, prefix: str) -> Arrays:
        return {f"{prefix}_{name}": getattr(self, name) for name in ("values", "queue", "flags", "plan")}

    def work(self) -> bool:
        """One slice. True if more remains."""
        return self._settle(*self._with)


@inline
def revisit(queue: Ints, flags: Bytes, plans: Records, state: int) -> None:
    """Ask for a backup of `state`, unless a rebuild is on its way there anyway."""
    stage = plans[0]["stage"]
    if stage == SETTLING or (stage != CLEARING and flags[state] & _REACHED):
        _push(queue, flags, plans, state)


@inline
def owes(owed: Bytes, state: int) -> bool:
    total = 0
    for action in range(owed.shape[1]):
        total |= owed[state, action]
    return total != 0


@inline
def _push(queue: Ints, flags: Bytes, plans: Records, state: int) -> None:
    if not flags[state] & _QUEUED:
        flags[state] = _QUEUED | _REACHED
        slot = plans[0]["head"] + plans[0]["size"]
        queue[slot if slot < len(queue) else slot - len(queue)] = state
        plans[0]["size"] += 1


@lean
def _settle(
    q: Floats, edges: Records, first_in: Ints, known: Ints, owed: Bytes,
    values: Floats, queue: Ints, flags: Bytes, plans: Records, loops: Floats,
) -> bool:  # fmt: skip
    plan, work = plans[0], 0
    while work < _SLICE:
        if plan["stage"] == SETTLING and plan["rebuild"]:
            plan["stage"], plan["cursor"], plan["size"], plan["best_end"] = CLEARING, 0, 0, -np.inf
            plan["rebuild"] = plan["may_collapse"] = plan["backups"] = 0
        if plan["stage"] != SETTLING and plan["cursor"] < plan["known"]:
            plan["cursor"] += 1
            work += _seed(edges, first_in, owed, values, queue, flags, plans, known[plan["cursor"] - 1])
        elif plan["size"]:
            state = queue[plan["head"]]
            plan["head"] = plan["head"] + 1 if plan["head"] + 1 < len(queue) else 0
            plan["size"] -= 1
            flags[state] = _REACHED
            _look_ahead(q, edges, first_in, values, queue, flags, plan["head"])
            work += _back_up(q, edges, first_in, owed, values, queue, flags, plans, loops, state)
        elif plan["stage"] != SETTLING:
            plan["stage"], plan["cursor"] = (plan["stage"] + 1) % (FROM_REST + 1), 0
        else:
            plan["backups"] = plan["may_collapse"] = 0
            return False
    return True


@inline
def _look_ahead(
    q: Floats, edges: Records, first_in: Ints, values: Floats, queue: Ints, flags: Bytes, head: int
) -> None:
    """Fetch what the next backups will read: a wave crosses memory at a slant, and would mostly wait."""
    actions, last = q.shape[1], len(queue) - 1
    later, soon = queue[min(head + 12, last)], queue[min(head + 6, last)]
    prefetch(first_in, later)
    for action in range(actions):
        prefetch(edges, later * actions + action)
        # Most moves can be undone, so a state's successors are a good guess at its predecessors.
        near = edges[soon * actions + action]["node"]
        prefetch(q, near)
        prefetch(values, near)
        prefetch(flags, near)
        for offset in (0, actions // 2, actions - 1):
            prefetch(edges, near * actions + offset)


@inline
def _seed(
    edges: Records, first_in: Ints, owed: Bytes,
    values: Floats, queue: Ints, flags: Bytes, plans: Records, node: int,
) -> int:  # fmt: skip
    """What the present stage of a rebuild does with one node. Returns the work done."""
    plan, work = plans[0], 1
    stage = plan["stage"]
    if node >= len(flags):
        link = 0 if plan["pull"] or stage == FROM_REST else first_in[node]
        while link:
            edge = edges[link - 1]
            if edge["weight"] and edge["reward"] >= plan["best_end"]:
                plan["best_end"] = edge["reward"]
                if stage == FROM_SOURCES:
                    _push(queue, flags, plans, edge["pair"] // owed.shape[1])
            link, work = edge["next_in"], work + 1
    elif stage == CLEARING:
        values[node], flags[node] = plan["floor"], 0
    elif not flags[node] if stage == FROM_REST else plan["pull"] and owes(owed, node):
        _push(queue, flags, plans, node)
    return work


@inline
def _back_up(
    q: Floats, edges: Records, first_in: Ints, owed: Bytes,
    values: Floats, queue: Ints, flags: Bytes, plans: Records, loops: Floats, state: int,
) -> int:  # fmt: skip
    """Recompute one row of `q`, and queue the states before it if its value moved. Returns the work done."""
    plan, actions, work = plans[0], q.shape[1], 0
    gamma, paying = plan["gamma"], 1.0 - plan["pull"]
    value, best_reward = plan["floor"], 0.0
    for action in range(actions):
        link = state * actions + action
        edge = edges[link]
        if (
            edge["weight"] and not edge["sibling"] and edge["node"] != state
        ):  # the usual case, without divisions
            reward = edge["reward"] * paying
            sure = reward + gamma * values[edge["node"]]
            q[state, action], loops[action] = sure, 0.0
            if sure > value:
                value, best_reward = sure, reward
            work += 1
            continue
        total = reward = future = staying = 0.0
        while True:
            edge = edges[link]
            total += edge["weight"]
            reward += edge["weight"] * edge["reward"] * paying
            if edge["node"] == state:
                staying += edge["weight"]
            else:
                future += edge["weight"] * values[edge["node"]]
            link, work = edge["sibling"], work + 1
            if not link:
                break
        q[state, action], loops[action] = plan["floor"], 0.0
        if total:
            q[state, action], loops[action] = (reward + gamma * future) / total, gamma * staying / total
            repeated = q[state, action] / (1.0 - loops[action])  # staying put, summed in closed form
            if repeated > value:
                value, best_reward = repeated, reward / total
    if plan["pull"] and owes(owed, state):
        value = 1.0
    for action in range(actions):
        q[state, action] += loops[action] * value

    plan["backups"] += 1
    change = value - values[state]
    step = min(
        abs((1.0 - gamma) * value - best_reward), (1.0 - gamma) * max(abs(value), value - plan["floor"])
    )
    noticeable = plan["tolerance"] * step + 1e-15 * abs(value)
    if plan["backups"] > 50 * plan["known"]:  # only a geometric tail moves for so long
        noticeable += 1e-10 * plan["scale"]
    if abs(change) <= noticeable:
        return work
    values[state] = value
    if change < 0.0 and plan["may_collapse"] and plan["backups"] > 2 * plan["known"]:
        plan["rebuild"] = 1
    link = first_in[state]
    while link:
        edge = edges[link - 1]
        pair = edge["pair"]
        before = pair // actions
        if before != state:
            if change > 0.0 and pair == link - 1 and not edge["sibling"]:
                # A sure outcome that got better needs no backup, unless it is now the best.
                better = edge["reward"] * paying + gamma * value
                q[before, pair - before * actions] = better
                if better > values[before]:
                    _push(queue, flags, plans, before)
            else:
                _push(queue, flags, plans, before)
        link, work = edge["next_in"], work + 1
    return work
