"""The maximum-likelihood model of the plant, and the tests that tell a change in the plant from chance."""

import math
from typing import NamedTuple, Self

import numpy as np

from epochq.controller.jit import inline
from epochq.controller.learner import Arrays
from epochq.controller.tabular.counts import Counts, Records, count, edge_for

_MEMORY = 2000.0  # a pair's counts are halved here, so that slow drift is followed
_SIGNIFICANCE, _SIGNIFICANCE_IF_SURE = math.log(1e-6), math.log(1e-3)
_TRIES_TO_BE_SURE = 3
_OUTLIER_DEVIATIONS = 8.0
_OUTLIERS_FOR_CHANGE = 5

_PAIR = np.dtype(
    [
        ("deviation", "f4"),  # the rewards' mean absolute deviation
        ("outliers", "i2"),  # rewards in a row far above (+) or below (-) their mean
        ("stochastic", "i2"),  # its outcome or its reward varies
    ]
)
_SUMMARY = np.dtype(
    [
        ("repeated", "i8"),  # pairs tried more than once
        ("stochastic", "i8"),  # pairs
        ("novelty", "i8"),  # this episode showed something for the first time
        ("changed", "i8"),  # the plant no longer does something that it used to
    ]
)


class Model(NamedTuple):
    counts: Counts
    pairs: Records
    summary: Records

    @classmethod
    def of(cls, counts: Counts) -> Self:
        return cls(counts, np.zeros(len(counts.tries), _PAIR), np.zeros(1, _SUMMARY))

    def arrays(self) -> Arrays:
        return self.counts.arrays() | {"pairs": self.pairs, "summary": self.summary}

    def limit_weights(self, most: float) -> None:
        """Let no pair count for more than `most` tries, so that new ones soon outweigh them."""
        edges = self.counts.edges
        totals = np.bincount(edges["pair"], edges["weight"], len(self.pairs))
        edges["weight"] *= most / np.maximum(totals, most)[edges["pair"]]


@inline
def is_stochastic(model: Model) -> bool:
    """Whether more pairs vary than a moved wall or two would explain."""
    many: bool = model.summary[0]["stochastic"] > 2 + 0.05 * model.summary[0]["repeated"]
    return many


@inline
def update(model: Model, pair: int, node: int, reward: float) -> tuple[bool, bool]:
    """Count a transition. Returns whether it was a surprise, and whether its pair has just begun to vary."""
    counts, record, summary = model.counts, model.pairs[pair], model.summary[0]
    edge = edge_for(counts, pair, node)
    new = not counts.edges[edge]["weight"]
    changed = not new and _reward_shifted(model, edge, reward)
    count(counts, edge, reward)
    outcomes, vanished = _forget(model, pair)
    stochastic = outcomes > 1 or record["deviation"] > 0.0
    began_to_vary = stochastic and not record["stochastic"]
    summary["stochastic"] += stochastic - record["stochastic"]
    record["stochastic"] = stochastic
    summary["repeated"] += counts.tries[pair] == 2
    summary["novelty"] |= new or began_to_vary
    summary["changed"] |= changed or vanished
    return changed or vanished or (new and counts.tries[pair] > 1), began_to_vary


@inline
def _reward_shifted(model: Model, edge: int, reward: float) -> bool:
    """Start an edge's mean afresh after a run of outliers to one side of it."""
    outcome = model.counts.edges[edge]
    record = model.pairs[outcome["pair"]]
    error = reward - outcome["reward"]
    if abs(error) <= 1e-9 * abs(reward):
        error = 0.0
    side = 0 if abs(error) <= _OUTLIER_DEVIATIONS * record["deviation"] else 1 if error > 0.0 else -1
    record["outliers"] = record["outliers"] + side if side * record["outliers"] > 0 else side
    shifted: bool = abs(record["outliers"]) >= _OUTLIERS_FOR_CHANGE
    if shifted:
        outcome["reward"], record["deviation"], record["outliers"] = reward, 0.0, 0
    else:
        record["deviation"] += (abs(error) - record["deviation"]) / outcome["weight"]
    return shifted


@inline
def _forget(model: Model, pair: int) -> tuple[int, bool]:
    """Drop outcomes that are significantly overdue. Returns how many remain, and if a usual one went."""
    edges = model.counts.edges
    total, link = edges[pair]["weight"] + 0.0, edges[pair]["sibling"]
    while link:
        total, link = total + edges[link]["weight"], edges[link]["sibling"]
    outcomes, vanished, link = 0, False, pair
    while True:
        edge = edges[link]
        absent = float(model.counts.tries[pair]) - edge["last_try"]
        if absent and edge["weight"]:
            others = max(total - absent - edge["weight"], 0.0)
            # An outcome that had never failed is tested once. Any other is, after each time that it comes.
            sure = not others and edge["weight"] >= _TRIES_TO_BE_SURE and not is_stochastic(model)
            significance = _SIGNIFICANCE_IF_SURE if sure else _SIGNIFICANCE
            if _log_chance_of_absence(edge["weight"], others, absent) < significance:
                vanished |= edge["weight"] > others + 1.0
                edge["weight"] = 0.0
        if total > _MEMORY:
            edge["weight"] *= 0.5
        outcomes, link = outcomes + (edge["weight"] > 0.0), edge["sibling"]
        if not link:
            return outcomes, vanished


@inline
def _log_chance_of_absence(hits: float, misses: float, absent: float) -> float:
    """Of `absent` more misses in a row, by the beta-binomial distribution with a uniform prior."""
    before = math.lgamma(hits + misses + 2.0) - math.lgamma(misses + 1.0)
    return before + math.lgamma(misses + absent + 1.0) - math.lgamma(hits + misses + absent + 2.0)
