"""Fits one output with as few terms as the samples justify, after Friedman's adaptive regression splines.

A handful of samples buys a sparse linear map, which extrapolates. More samples buy hinges and products,
which make it linear only locally. Terms are added greedily, then pruned.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epochq.controller.fitted.noise import Whitener
from epochq.controller.fitted.terms import COEFFICIENT, DEGREE, columns, term
from epochq.controller.fitted.work import Work, cross
from epochq.controller.plant import Floats

MOST_TERMS = 24

_KNOTS = 7
_MARGIN = 0.25  # a nonlinear term goes flat this far, as a share of their span, outside the samples
_FLOOR = 0.005  # errors below this share of the output's spread are not worth a term
_PRIOR = 3.0  # a coefficient's expected size, in spreads of the output
_MOST_EVIDENCE = 500  # however many samples there are, a bend has to remove a few percent of the error
_LINE_COST, _BEND_COST = 4.0, 8.0  # in twice the log likelihood

Factor = tuple[float, ...]


@dataclass(frozen=True)
class Dictionary:
    """The factors on offer, and their values on the samples. The first `len(lines)` are straight."""

    lines: Floats
    """The straight factors as terms of their own, free to extrapolate."""
    factors: list[Factor]
    values: Floats
    line_costs: Floats


def dictionary(
    inputs: Floats, low: Floats, high: Floats, periods: Floats, jumps: Sequence[tuple[int, float]] = ()
) -> Work[Dictionary]:
    """`low` and `high` are the table's ranges: a sensor that barely moved needs strong evidence.

    `jumps` are places, as (input, value), where the output may be discontinuous.
    """
    lines, straight, hinges, costs = [], [], [], []
    for index in range(inputs.shape[1]):
        values = inputs[:, index]
        least, most = float(values.min()), float(values.max())
        is_reading = index < len(periods)
        if least == most or (is_reading and periods[index]):
            continue
        centre, half = (low[index] / 2 + high[index] / 2, (high - low)[index] / 2) if is_reading else (0, 1)
        margin = _MARGIN * (most - least) if is_reading else 2.0
        ends = ((least - margin - centre) / half, (most + margin - centre) / half)
        lines.append(term((index, centre, 1 / half, -math.inf, math.inf)))
        straight.append((index, centre, 1 / half, *ends))
        names_an_action = index >= 3 * len(periods) and least == 0 and most == 1
        costs.append(_LINE_COST * (1 + names_an_action))
        if not names_an_action and np.any((least < values) & (values < most)):
            for knot in np.linspace(least, most, _KNOTS + 2)[1:-1].tolist():
                hinges.append((index, knot, 1 / half, 0.0, (most + margin - knot) / half))
                hinges.append((index, knot, -1 / half, 0.0, (knot - least + margin) / half))
        yield
    factors = (
        straight + hinges + [(index, at, side * 1e12, 0.0, 1.0) for index, at in jumps for side in (-1, 1)]
    )
    width = len(term())
    table = np.array([term(factor) for factor in factors]).reshape(-1, width)
    offered = yield from columns(table, inputs)
    return Dictionary(np.array(lines).reshape(-1, width), factors, offered, np.array(costs))


def misfit(design: Floats, target: Floats, whiten: Whitener) -> Work[float]:
    """The squared error left by a plain fit of these columns, for comparing delays and noise models."""
    white = whiten(np.column_stack([design, target]))
    gram = yield from cross(white, white)
    ridge = np.diag(1e-7 * gram.diagonal()[:-1] + 1e-12)
    explained = np.sum(gram[-1, :-1] * np.linalg.solve(gram[:-1, :-1] + ridge, gram[-1, :-1]))
    return max(float(gram[-1, -1] - explained), 0.0) + _floor(target) * len(target)


def fit(offer: Dictionary, target: Floats, whiten: Whitener, count: float, noise: float) -> Work[Floats]:
    """The terms of one output. `count` is the samples' total weight, and `noise` a guess at its variance."""
    search = _Search(offer, target, whiten, count, noise)
    yield from search.grow()
    return search.pruned()


def _floor(target: Floats) -> float:
    return float(_FLOOR**2 * target.var() + 1e-14 * np.mean(target**2) + 1e-200)


class _Search:
    """Each candidate is a parent times a factor. What it would gain is kept up to date by Gram-Schmidt."""

    def __init__(
        self, offer: Dictionary, target: Floats, whiten: Whitener, count: float, noise: float
    ) -> None:
        self.offer, self.whiten, self.count, self.rows = offer, whiten, count, len(target)
        self.floor = _floor(target) * count
        self.ridge = min(noise / (_PRIOR**2 * float(target.var()) + 1e-200), 1.0) + 1e-9
        # Each term has one extra row of its own, which makes least squares a ridge fit.
        self.basis = np.zeros((MOST_TERMS, self.rows + MOST_TERMS))
        self.residual = np.concatenate([whiten(target), np.zeros(MOST_TERMS)])
        self.triangle, self.projections = np.zeros((MOST_TERMS, MOST_TERMS)), np.zeros(MOST_TERMS)
        self.pulled_back = np.zeros((MOST_TERMS, self.rows))
        self.terms: list[Floats] = []
        self.term_costs: list[float] = []
        self.parents: list[tuple[Factor, ...]] = []
        most_parents = 1 + len(offer.lines) + MOST_TERMS
        self.parent_values = np.empty((most_parents, self.rows))
        self.overlap, self.length, self.costs = np.zeros((3, most_parents, len(offer.factors)))

    def grow(self) -> Work[None]:
        offer, ones = self.offer, np.ones(self.rows)
        yield from self._add_term(term(), ones, -math.inf)
        yield from self._add_parent((), ones)
        for index in range(len(offer.lines)):
            yield from self._add_parent((offer.factors[index],), offer.values[:, index])
        while len(self.terms) < MOST_TERMS and offer.factors:
            live, error = slice(len(self.parents)), self._error()
            gains = self.overlap[live] ** 2 / np.maximum(self.length[live], self.ridge)
            left = np.maximum(error - gains, self.floor)
            worth = self.count * np.log(error / left) - self.costs[live]
            # Where a line does nearly as well as a bend, take the line: it extrapolates.
            lines = slice(len(offer.lines))
            parent, factor = divmod(int(worth.argmax()), worth.shape[1])
            line = int(worth[0, lines].argmax())
            if worth[0, line] > max(0.5 * worth[parent, factor], 0):
                parent, factor = 0, line
            if worth[parent, factor] <= 0:
                return
            factors = (*self.parents[parent], offer.factors[factor])
            values = self.parent_values[parent] * offer.values[:, factor]
            cost, self.costs[parent, factor] = self.costs[parent, factor], math.inf
            is_line = parent == 0 and factor < len(offer.lines)
            yield from self._add_term(offer.lines[factor] if is_line else term(*factors), values, cost)
            if not is_line and len(factors) < DEGREE:
                yield from self._add_parent(factors, values)

    def pruned(self) -> Floats:
        size = len(self.terms)
        triangle, costs, error = self.triangle[:size, :size], np.array(self.term_costs), self._error()
        inverse = np.linalg.inv(triangle)
        spread = np.einsum("ik,jk->ij", inverse, inverse)
        coefficients = np.einsum("ij,j->i", inverse, self.projections[:size])
        kept = np.ones(size, bool)
        while True:
            losses = coefficients**2 / np.maximum(spread.diagonal(), 1e-300)
            worth = np.where(kept, self.count * np.log1p(losses / error) - costs, math.inf)
            worst = int(worth.argmin())
            if worth[worst] > 0:
                break
            along = spread[worst] / spread[worst, worst]
            coefficients = coefficients - along * coefficients[worst]
            spread = spread - np.outer(along, spread[worst])
            kept[worst], error = False, error + losses[worst]
        terms = np.array(self.terms)
        terms[:, COEFFICIENT] = coefficients
        return np.ascontiguousarray(terms[kept])

    def _error(self) -> float:
        return float(np.sum(self.residual**2)) + self.floor

    def _add_term(self, new: Floats, values: Floats, cost: float) -> Work[None]:
        size = len(self.terms)
        column = np.concatenate([self.whiten(values), np.zeros(MOST_TERMS)])
        column[self.rows + size] = math.sqrt(self.ridge) if size else 1e-6
        for _ in range(2):  # once is not enough when terms are nearly alike
            shares = np.einsum("ij,j->i", self.basis[:size], column)
            column -= np.einsum("ij,i->j", self.basis[:size], shares)
            self.triangle[:size, size] += shares
        self.triangle[size, size] = norm = math.sqrt(np.sum(column**2))
        self.basis[size] = column = column / norm
        self.projections[size] = projection = np.sum(column * self.residual)
        self.residual -= projection * column
        self.pulled_back[size] = self.whiten.back(column[: self.rows])
        self.terms.append(new)
        self.term_costs.append(cost)
        yield
        live = slice(len(self.parents))
        shares = yield from cross((self.parent_values[live] * self.pulled_back[size]).T, self.offer.values)
        self.overlap[live] -= projection * shares
        self.length[live] -= shares**2

    def _add_parent(self, factors: tuple[Factor, ...], values: Floats) -> Work[None]:
        at, offer = len(self.parents), self.offer
        squares = self.whiten.squares(offer.values, np.ascontiguousarray(values))
        yield
        against = np.vstack(
            [self.whiten.back(self.residual[: self.rows]), self.pulled_back[: len(self.terms)]]
        )
        shares = yield from cross((against * values).T, offer.values)
        self.overlap[at] = shares[0]
        self.length[at] = squares * (1 + 1e-9) + self.ridge - np.sum(shares[1:] ** 2, axis=0)
        self.costs[at] = _BEND_COST * (2 + len(factors)) * max(self.count / _MOST_EVIDENCE, 1)
        self.costs[at, len(offer.lines) :] *= 1.25
        if not factors:
            self.costs[at, : len(offer.lines)] = offer.line_costs
        self.parents.append(factors)
        self.parent_values[at] = values
