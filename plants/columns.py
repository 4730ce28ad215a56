"""Runs a function that was written for single numbers on whole columns of them, where that is sound."""

from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

_ELEMENTWISE = (np.where, np.clip, np.round)
_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


class Column(NDArrayOperatorsMixin):
    """Stands for one number. A branch on it, or anything else that could mix its rows, is a TypeError."""

    def __init__(self, rows: NDArray[Any]) -> None:
        self.rows = rows

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `x += 1` passes `out`. A number is never changed in place, so neither is this.
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or options.keys() - {"out"}:
            return NotImplemented
        kind = None if ufunc in _LOGIC else float  # True + True is 2
        return Column(ufunc(*(np.asarray(rows_of(each), kind) for each in inputs)))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _ELEMENTWISE or options:
            return NotImplemented
        return Column(function(*map(rows_of, arguments)))

    def __bool__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this needs one row at a time")

    __array__ = __bool__


def rows_of(value: object) -> Any:
    """A column's rows, or the number that holds for all of them."""
    if isinstance(value, Column):
        return value.rows
    if isinstance(value, int | float | np.number | np.bool_):
        return value
    raise TypeError("this needs one row at a time")
