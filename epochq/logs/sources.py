"""What can serve as a log: a text file, a run's ticks, arrays or a data frame."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from epochq.controller.errors import BadInput
from epochq.export.columns import columns_of
from epochq.logs.columns import Columns
from epochq.logs.text import TextLog
from epochq.store.folder import RunFolder, SavedRun


class Source(Protocol):
    header: list[str]
    decimal: str

    def chunks(self, places: Collection[int]) -> Iterator[pd.DataFrame]:
        """The rows, some at a time, with these columns labelled by their places."""


def open_source(given: object, columns: Columns) -> Source:
    if not isinstance(given, str | os.PathLike):
        return _Arrays(_by_name(given, columns))
    path = Path(given).expanduser()
    if path.name == "ticks" and RunFolder(path.parent).has_run():
        return _RunTicks(SavedRun(path.parent))
    if path.is_dir():
        return _RunTicks(SavedRun(path))
    if not path.is_file():
        raise BadInput("no such file")
    return TextLog(path, columns)


class _RunTicks:
    decimal = "."

    def __init__(self, run: SavedRun) -> None:
        self._run, self._columns = run, columns_of(run)
        self.header = list(self._columns)

    def chunks(self, places: Collection[int]) -> Iterator[pd.DataFrame]:
        with self._run.tick_log.snapshot() as ticks:
            for rows in ticks.chunks():
                yield pd.DataFrame({place: self._columns[self.header[place]](rows) for place in places})


class _Arrays:
    decimal = "."

    def __init__(self, columns: list[tuple[object, Any]]) -> None:
        self.header, self._cells = [str(name) for name, _ in columns], [cells for _, cells in columns]

    def chunks(self, places: Collection[int]) -> Iterator[pd.DataFrame]:
        try:
            yield pd.DataFrame({place: pd.Series(self._cells[place]).array for place in places})
        except (TypeError, ValueError) as error:
            raise BadInput(f"its columns must be flat and equally long: {error}") from error


def _by_name(given: Any, columns: Columns) -> list[tuple[object, Any]]:
    if isinstance(given, pd.DataFrame):
        timed = isinstance(given.index, pd.DatetimeIndex | pd.TimedeltaIndex)
        name = given.index.name
        return [*given.items(), *[("time" if timed else name, given.index)] * bool(timed or name)]
    if isinstance(given, Mapping):
        return list(given.items())
    if hasattr(given, "columns"):  # another library's data frame
        return [(name, np.asarray(given[name])) for name in given.columns]
    if not isinstance(given, np.ndarray):
        raise BadInput(
            f"must be a path, a data frame, a dict of arrays or an array, not {type(given).__name__}"
        )
    if "readings" in (given.dtype.names or ()):  # as `open_run(...).ticks()` gives them
        values = [*given["readings"].T, *(given["command"].T if given["command"].size else [given["action"]])]
        marks = [(name, given[name]) for name in ("time", *columns.marks)]
        return [*_in_order(values, columns, timed=False), *marks]
    if given.dtype.names:
        return [(name, given[name]) for name in given.dtype.names]
    values = list(given.T) if given.ndim == 2 else []
    if all(each.options.number for each in columns.needed):
        return [("", column) for column in values]
    return _in_order(values, columns, timed=len(values) > len(columns.needed))


def _in_order(values: list[Any], columns: Columns, timed: bool) -> list[tuple[object, Any]]:
    expected = [*columns.readings, *columns.commands]
    if len(values) != len(expected) + timed:
        names = ", ".join(each.name for each in expected)
        raise BadInput(f"an array needs the columns {names}, after the time if it has one")
    wanted = [columns.time] * timed + expected
    return [(each.options.name or each.aliases[0], cells) for each, cells in zip(wanted, values, strict=True)]
