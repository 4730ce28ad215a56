"""A log as a text file: finds its header, separator and decimal mark, and has pandas read the rest."""

import codecs
import csv
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from epochq.controller.errors import BadInput
from epochq.logs.columns import Columns

_SEPARATORS = ";\t|, "
_HEAD_BYTES, _HEAD_LINES = 1 << 20, 1000
_CHUNK_ROWS = 25_000  # a cell of text slows only its own chunk
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.I)


class TextLog:
    def __init__(self, path: Path, columns: Columns) -> None:
        with path.open("rb") as raw:  # PowerShell's `>` writes UTF-16
            encoding = "utf-16" if raw.read(2) == codecs.BOM_UTF16_LE else "utf-8-sig"
        self._open = functools.partial(path.open, encoding=encoding, errors="replace")
        with self._open() as file:
            head = file.read(_HEAD_BYTES)
        if not head.strip():
            raise BadInput("it is empty")
        if head[:100].count("\0") > 5:
            raise BadInput("it is not text; save it as CSV")
        lines = head.split("\n")[:_HEAD_LINES]
        start, self._separator = _header_in(lines, columns)
        first, *rows = (_cells(line, self._separator) for line in lines[start:])
        named = not all(each.options.number for each in columns.needed)
        self.skipped = start + named
        """The lines before the first row."""
        rows = [row for row in rows if len(row) > 1 and any(map(_NUMBER.fullmatch, row))]
        self.header = _widened(first, rows)
        places = [found.place for found in columns.found_in(self.header).values()]
        self.decimal = _decimal_mark([row[place] for row in rows for place in places if place < len(row)])

    def chunks(self, places: Collection[int]) -> Iterator[pd.DataFrame]:
        # Quotes may be unbalanced in a preamble, so pandas is not asked to skip it.
        with self._open() as file:
            for _ in range(self.skipped):
                file.readline()
            try:
                yield from pd.read_csv(
                    file,
                    sep=r"\s+" if self._separator == " " else self._separator,
                    decimal=self.decimal,
                    names=range(len(self.header)),
                    usecols=list(places),
                    index_col=False,
                    skipinitialspace=True,
                    chunksize=_CHUNK_ROWS,
                    low_memory=False,
                )
            except ValueError as error:
                raise BadInput(f"not a table: {error}") from error


def _cells(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ")[: csv.field_size_limit()]
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _header_in(lines: list[str], columns: Columns) -> tuple[int, str]:
    """The line that names most of the columns, and its separator. Prose has no rows below it."""

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int]:
        number, separator = choice
        cells = _cells(lines[number], separator)
        found = columns.found_in(cells) if len(cells) > 1 else {}
        named = sum(
            not wanted.options.number or bool(_NUMBER.fullmatch(cells[each.place]))
            for wanted, each in found.items()
            if wanted in columns.needed
        )
        below = [_cells(line, separator) for line in lines[number + 1 : number + 5]]
        fits = any(len(row) >= len(cells) > 1 and any(map(_NUMBER.fullmatch, row)) for row in below)
        return named, fits and separator != " ", len(found) + fits

    # A header comes before the rows, so there is no need to try many of those.
    rows = itertools.accumulate(bool(re.match(r'[\s",;]*[-+]?\d', line)) for line in lines)
    tried = sum(count <= 50 for count in rows)
    return max(itertools.product(range(tried), _SEPARATORS), key=merit)


def _widened(header: list[str], rows: list[list[str]]) -> list[str]:
    """R writes no cell above its row numbers. Any other surplus of cells would misplace the columns."""
    wide = [row for row in rows if any(row[len(header) :])]
    if len(wide) <= len(rows) / 2:
        return header
    numbered = all(
        row[0] == str(number) and len(row) == len(header) + 1 for number, row in enumerate(wide[:-1], 1)
    )
    if numbered:
        return ["", *header]
    raise BadInput(
        f"its header has {len(header)} cells and its rows {len(wide[0])}; "
        "name every column, and quote numbers that have a comma"
    )


def _decimal_mark(cells: list[str]) -> str:
    """1,234 may have either, so cells like it count only if there are no others."""
    marked = [cell for cell in cells if re.fullmatch(r"[-+−]?[\d.,]*[.,]\d+(e[-+]?\d+)?\D*", cell, re.I)]
    plain = [cell for cell in marked if not re.fullmatch(r"-?[1-9]\d?\d?([.,]\d{3})+", cell)] or marked
    commas = sum(cell.rfind(",") > cell.rfind(".") for cell in plain)
    return "," if commas > len(plain) / 2 else "."
