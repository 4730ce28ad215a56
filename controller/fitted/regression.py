"""Stepwise regression on lines, hinges and their products, after Friedman's MARS (1991).

A term is kept only if it raises the likelihood by more than its cost. So a few samples give a linear model,
which extrapolates, and more samples add what bends it.
"""

import math
from collections.abc import Collection, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.noise import Whitener
from epochq.controller.fitted.terms import DEGREE, Factor, Term
from epochq.controller.plant import Floats

MOST_TERMS = 40
LINE_COST, BEND_COST, FACTOR_COST = 4.0, 6.0, 5.0
"""In twice the log likelihood."""

_CONSTANT_COST = 3.0
_MOST_EVIDENCE = 400  # however many samples there are, a bend has to remove a few percent of the error
_LINE_FLOOR, _BEND_FLOOR = 3e-4, 5e-3  # errors below these shares of the output are not worth a term
_PRIOR = 3.0  # a coefficient's expected size, in spreads of the output
_KNOTS = 5
_MARGIN = 0.5  # a bend goes flat this far outside the samples, as a share of their span
_MOST_PAIRED = 14  # with more inputs than this, products are tried only of terms that are already chosen


class Fit(NamedTuple):
    terms: list[Term]
    coefficients: Floats
    covariance: Floats
    variance: float
    """Of the whitened errors."""
    score: float
    """Twice the negative log likelihood, plus the terms' costs."""

    def on(self, inputs: Floats) -> Floats:
        return columns(self.terms, inputs) @ self.coefficients

    def drawn(self, rng: np.random.Generator) -> Floats:
        """Coefficients from the posterior."""
        variances, directions = np.linalg.eigh(self.covariance)
        return self.coefficients + directions @ (np.sqrt(np.abs(variances)) * rng.normal(size=len(variances)))


class Bends(NamedTuple):
    """The nonlinear part of a dictionary. Any term may be multiplied by an atom."""

    atoms: list[Term]
    parents: list[Term]
    """These are multiplied out even before they are chosen."""
    unlikely: Collection[int] = ()
    """Inputs whose factors cost more."""
    price: float = 1.0
    """Multiplies the cost of every factor."""

    @classmethod
    def of(
        cls, inputs: Floats, lines: Sequence[Factor], waves: range, steps: Sequence[Factor] = ()
    ) -> "Bends":
        """`waves` are the inputs that are sines and cosines, which their products bend well enough."""
        bounded, hinges = [], list(steps)
        for line in lines:
            values = line.on(inputs)
            least, most = float(values.min()), float(values.max())
            low, high = least - _MARGIN * (most - least), most + _MARGIN * (most - least)
            bounded.append(line._replace(low=low, high=high))
            if line.input not in waves and np.any((least < values) & (values < most)):
                for knot in np.linspace(least, most, _KNOTS + 2)[1:-1].tolist():
                    at = line.offset + knot / line.slope
                    hinges += [
                        Factor(line.input, at, line.slope, 0.0, high - knot),
                        Factor(line.input, at, -line.slope, 0.0, knot - low),
                    ]
        singles: list[Term] = [(factor,) for factor in bounded]
        if len(lines) > _MOST_PAIRED:
            return cls(singles, [])
        return cls([*singles, *combinations_with_replacement(bounded, 2), *zip(hinges)], singles)

    def cost_of(self, term: Term) -> float:
        """A hinge counts twice, since its knot is chosen too."""
        return (
            self.price
            * FACTOR_COST
            * sum(1 + (factor.low == 0) + 2 * (factor.input in self.unlikely) for factor in term)
        )


def columns(terms: Sequence[Term], inputs: Floats) -> Floats:
    """Each term's value on each row of inputs."""
    factors = {factor: factor.on(inputs) for factor in {factor for term in terms for factor in term}}
    values = np.ones((len(terms), len(inputs)))
    for row, term in zip(values, terms, strict=True):
        for factor in term:
            row *= factors[factor]
    return values.T


def line_through(inputs: Floats, index: int, limits: tuple[float, float] | None = None) -> Factor:
    """An input, scaled to about ±1. One that has used little of its limits needs strong evidence."""
    least, most = float(inputs[:, index].min()), float(inputs[:, index].max())
    centre = 0.0 if least - (most - least) <= 0 <= most + (most - least) else least / 2 + most / 2
    reach = max(most - centre, centre - least)
    if limits and math.isfinite(limits[1] - limits[0]):
        reach = max(reach, min(limits[1] / 2 - limits[0] / 2, 30 * reach))
    return Factor(index, centre, 1 / (reach or 1.0))


def fit(
    inputs: Floats,
    target: Floats,
    whiten: Whitener,
    lines: dict[Factor, float],
    start: Sequence[Factor] = (),
    bends: Bends | None = None,
) -> Fit:
    """`lines` gives the straight terms and their costs. The search begins with those in `start`."""
    search = _Search(inputs, target, whiten, bends or Bends([], []))
    search.offer([(), *zip(lines)], columns([(), *zip(lines)], inputs), [_CONSTANT_COST, *lines.values()])
    for index in (0, *(1 + list(lines).index(line) for line in start)):
        search.choose(index)
    search.settle()
    for parent in ((), *search.bends.parents, *(search.terms[index] for index in search.chosen)):
        search.multiply(parent)
    return search.settle()


class _Search:
    """Candidates are whitened columns. Their products with the chosen ones tell what each would gain."""

    def __init__(self, inputs: Floats, target: Floats, whiten: Whitener, bends: Bends) -> None:
        self.inputs, self.whiten, self.bends = inputs, whiten, bends
        self.atoms = np.ascontiguousarray(columns(bends.atoms, inputs))
        self.atom_costs = np.array([bends.cost_of(atom) for atom in bends.atoms])
        self.atom_degrees = np.array([len(atom) for atom in bends.atoms])
        self.target, self.count = whiten(target), whiten.count
        self.power = float(self.target @ self.target) + 1e-200
        self.prior = _PRIOR**2 * float(np.mean(target**2)) + 1e-200
        self.noise = 1e-2 * self.power / self.count
        self.terms: list[Term] = []
        self.chosen: list[int] = []
        self.multiplied: set[Term] = set()
        self.blocks: list[Floats] = []
        self.basis = np.empty((0, len(target)))
        self.cross = np.empty((0, 0))
        self.costs = self.lengths = self.overlaps = np.empty(0)

    def offer(self, terms: list[Term], values: Floats, costs: Floats | list[float]) -> None:
        white = self.whiten(values)
        self.terms += terms
        self.blocks.append(white)
        self.cross = np.hstack([self.cross, self.basis @ white])
        self.costs = np.append(self.costs, costs)
        self.lengths = np.append(self.lengths, np.einsum("ij,ij->j", white, white))
        self.overlaps = np.append(self.overlaps, self.target @ white)

    def multiply(self, parent: Term) -> None:
        """Offer a term times each atom."""
        bounded = {factor[:3]: factor for (factor,) in self.bends.parents}
        parent = tuple(sorted(bounded.get(f[:3], f) if math.isinf(f.high) else f for f in parent))
        if parent in self.multiplied or len(parent) == DEGREE or not self.bends.atoms:
            return
        self.multiplied.add(parent)
        costs = BEND_COST + self.bends.cost_of(parent) + self.atom_costs
        costs[len(parent) + self.atom_degrees > DEGREE] = math.inf
        costs *= max(self.count / _MOST_EVIDENCE, 1)
        self.offer(
            [parent + atom for atom in self.bends.atoms], self.atoms * columns([parent], self.inputs), costs
        )
        make_way()

    def choose(self, index: int) -> None:
        place = index
        for block in self.blocks:
            if place < block.shape[1]:
                break
            place -= block.shape[1]
        column = block[:, place].copy()
        self.chosen.append(index)
        self.basis = np.vstack([self.basis, column])
        self.cross = np.vstack([self.cross, np.concatenate([column @ block for block in self.blocks])])

    def settle(self) -> Fit:
        """Drop the least useful term or add the most useful one, until neither pays."""
        for _ in range(4 * MOST_TERMS):
            make_way()
            chosen, ridges = self.chosen, self.noise / self.prior + 1e-11 * self.lengths
            inverse = np.linalg.inv(self.cross[:, chosen] + np.diag(ridges[chosen]))
            coefficients = inverse @ self.overlaps[chosen]
            misses = self.target - coefficients @ self.basis
            error = float(misses @ misses + coefficients**2 @ ridges[chosen]) + _LINE_FLOOR**2 * self.power
            freedom = max(self.count - len(chosen), 1.0)
            self.noise = error / freedom
            result = Fit(
                [self.terms[index] for index in chosen],
                coefficients,
                self.noise * inverse,
                self.noise,
                self.count * math.log(error / self.count)
                + self.whiten.log_determinant
                + float(self.costs[chosen].sum()),
            )
            losses = coefficients**2 / inverse.diagonal()
            errors = error + _BEND_FLOOR**2 * self.power * (
                np.arange(len(self.terms)) >= self.blocks[0].shape[1]
            )
            keeping = freedom * np.log1p(losses / errors[chosen]) - self.costs[chosen]
            if keeping.min() < 0 and len(chosen) > 1:
                worst = int(keeping.argmin())
                del self.chosen[worst]
                self.basis, self.cross = np.delete(self.basis, worst, 0), np.delete(self.cross, worst, 0)
                continue
            lengths = self.lengths + ridges - np.einsum("ij,ij->j", self.cross, inverse @ self.cross)
            gains = (self.overlaps - coefficients @ self.cross) ** 2 / np.maximum(lengths, ridges)
            adding = (freedom - 1) * -np.log1p(-np.minimum(gains, 0.999 * error) / errors) - self.costs
            adding[chosen] = -math.inf
            best = int(adding.argmax())
            if adding[best] < 0.5 or len(chosen) >= MOST_TERMS:
                break
            self.choose(best)
            if self.multiplied:
                self.multiply(self.terms[best])
        return result
