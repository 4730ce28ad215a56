"""A sparse sum of products, the form of every fitted function here.

It reads a vector of inputs whose first entry is 1, and uses the room after them for its factors' values.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from epochq.controller.jit import inline, lean
from epochq.controller.plant import Floats

DEGREE = 5
"""The most factors in a term."""


class Factor(NamedTuple):
    """`clip((inputs[input] - offset) * slope, low, high)`: a line, a hinge or a step."""

    input: int
    offset: float
    slope: float
    low: float = -np.inf
    high: float = np.inf

    def on(self, inputs: Floats) -> Floats:
        return np.clip((inputs[:, self.input] - self.offset) * self.slope, self.low, self.high)


Term = tuple[Factor, ...]

FACTOR = np.dtype([("input", "i8"), ("offset", "f8"), ("slope", "f8"), ("low", "f8"), ("high", "f8")])
PRODUCT = np.dtype([("coefficient", "f8"), ("output", "u2"), ("factors", "u2", (DEGREE,))])


class Terms(NamedTuple):
    inputs: int
    factors: NDArray[Any]
    products: NDArray[Any]
    """Each names its factors by their place in the vector. Place 0 is the constant 1."""

    @classmethod
    def of(cls, inputs: int, outputs: Sequence[tuple[Sequence[Term], Floats]]) -> "Terms":
        """`outputs` has the terms of each output, and their coefficients."""
        places: dict[Factor, int] = {}
        products = []
        for output, (terms, coefficients) in enumerate(outputs):
            for term, coefficient in zip(terms, coefficients, strict=True):
                factors = [places.setdefault(factor, inputs + len(places)) for factor in term]
                products.append((coefficient, output, factors + [0] * (DEGREE - len(term))))
        return cls(inputs, np.array(list(map(tuple, places)), FACTOR), np.array(products, PRODUCT))

    def on(self, inputs: Floats, outputs: int) -> Floats:
        """A row of outputs for each row of inputs."""
        sums = np.zeros((len(inputs), outputs))
        _add_rows(self, np.ascontiguousarray(inputs), np.empty(self.inputs + len(self.factors)), sums)
        return sums


@inline
def add_terms(terms: Terms, vector: Floats, sums: Floats, first: int) -> None:
    """Add each output's terms to `sums`, from place `first` on."""
    for index in range(len(terms.factors)):
        factor = terms.factors[index]
        line = (vector[factor.input] - factor.offset) * factor.slope
        vector[terms.inputs + index] = min(max(line, factor.low), factor.high)
    for index in range(len(terms.products)):
        product = terms.products[index]
        value = product.coefficient
        for factor in range(DEGREE):
            value *= vector[product.factors[factor]]
        sums[np.uint64(first + product.output)] += value


@lean
def _add_rows(terms: Terms, inputs: Floats, vector: Floats, sums: Floats) -> None:
    for row in range(len(inputs)):
        for index in range(terms.inputs):
            vector[index] = inputs[row, index]
        add_terms(terms, vector, sums[row], 0)
