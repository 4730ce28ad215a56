"""The paper's counts N(s,a) and N(s,a,s'), kept sparse.

A *pair* is state * actions + action. A *node* is a state, or states + state where the episode ended there.
An *edge* is one outcome of a pair. Edge number `pair` is that pair's first outcome, which keeps a sweep's
reads together; further outcomes are chained behind it. Every link is zero when empty, so the system commits
no memory for what has not been seen.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import inline
from epochq.controller.learner import Arrays

Records = NDArray[Any]
Ints = NDArray[np.int32]

EDGE = np.dtype(
    [
        ("node", "i4"),
        ("pair", "i4"),
        ("sibling", "i4"),  # the pair's next outcome
        ("next_in", "i4"),  # 1 + the next edge into the same node
        ("weight", "f4"),  # N(s,a,s'), less what has been forgotten
        ("last_try", "u4"),  # the pair's N(s,a) when this outcome last came
        ("reward", "f8"),  # the mean
    ]
)


class Counts(NamedTuple):
    edges: Records
    tries: NDArray[np.uint32]
    """N(s,a), by pair."""
    first_in: Ints
    """1 + the first edge into each node."""
    used: Ints
    """How many edges, as an array of one."""

    @classmethod
    def of(cls, states: int, actions: int) -> Self:
        pairs = states * actions
        edges, tries = np.zeros(pairs + 1024, EDGE), np.zeros(pairs, np.uint32)
        return cls(edges, tries, np.zeros(2 * states, np.int32), np.array([pairs], np.int32))

    def arrays(self) -> Arrays:
        return self._asdict()

    def grow(self) -> None:
        """Double the room for further outcomes."""
        self.edges.resize(2 * len(self.edges) - len(self.tries), refcheck=False)


@inline
def is_full(counts: Counts) -> bool:
    full: bool = counts.used[0] == len(counts.edges)
    return full


@inline
def is_transition(ticks: Records, row: int) -> bool:
    usable: bool = ticks[row]["trusted"] and ticks[row]["step"] > 0
    return usable


@inline
def transition(ticks: Records, row: int, states: int, actions: int) -> tuple[int, int, float]:
    """The pair, node and reward of the step that led to a row of `STATE_TICK`s."""
    tick = ticks[row]
    pair = int(ticks[row - 1]["state"]) * actions + tick["applied"]
    return pair, int(tick["state"]) + tick["terminated"] * states, tick["reward"]


@inline
def edge_for(counts: Counts, pair: int, node: int) -> int:
    """The edge from `pair` to `node`, made if it is new. The caller has checked that there is room."""
    edges, first_in, used, edge = counts.edges, counts.first_in, counts.used, pair
    if edges[pair]["last_try"]:
        while edges[edge]["node"] != node and edges[edge]["sibling"]:
            edge = edges[edge]["sibling"]
        if edges[edge]["node"] == node:
            return edge
        edges[edge]["sibling"] = used[0]
        edge = used[0]
        used[0] += 1
    edges[edge]["node"], edges[edge]["pair"], edges[edge]["next_in"] = node, pair, first_in[node]
    first_in[node] = edge + 1
    return edge


@inline
def count(counts: Counts, edge: int, reward: float) -> None:
    """Step 8 of Fig. 1, and the running mean of the reward."""
    outcome, tries = counts.edges[edge], counts.tries
    tries[outcome["pair"]] += 1
    outcome["last_try"] = tries[outcome["pair"]]
    outcome["weight"] += 1
    outcome["reward"] += (reward - outcome["reward"]) / outcome["weight"]
