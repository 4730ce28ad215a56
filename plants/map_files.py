"""Reads a grid's map from a text file, a spreadsheet's CSV or TSV, or a MovingAI `.map`."""

import csv
import re
from itertools import takewhile

from epochq.controller.discretizer import check_table_size
from epochq.controller.errors import BadInput
from epochq.plants.maps import (
    FREE,
    GOAL,
    MOVES,
    PIT,
    START,
    WALL,
    Cell,
    Layout,
    route_lengths,
    stranded_start,
    with_ends,
)

Lines = dict[int, str]
"""Lines of the file, or the rows of cells read from them, by line number."""

_LEGEND = "a map has S (start), G (goal), # (wall), . or F (free) and X or H (pit)"
_BLANK = "_"  # an empty cell of a spreadsheet, until it is known to be part of the map
_SPELLINGS = str.maketrans({"F": FREE, "H": PIT, _BLANK: FREE})
_FOREIGN = re.compile(r'[^SGXFHsgxfh#.,;"\s]')
_SEPARATORS = re.compile(r'[,;"\s]+')
_EXCEL_SEPARATOR = re.compile(r'\s*"?sep=(.)"?[,;\t]*$', re.I | re.M)

_MOVING_AI = re.compile(r"\s*type\s+\w+\s+((?:(?:height|width)\s+\d{1,9}\s+){2})map[ \t]*\n", re.I)
# Its G is ground and its S is swamp. Water cannot be entered from land.
_TERRAIN = dict.fromkeys(".GS", FREE) | dict.fromkeys("@OTW", WALL)


def parse_map(text: str, source: str, start: Cell | None = None, goal: Cell | None = None) -> Layout:
    """`start` and `goal` take the place of any that the file marks."""
    header = _MOVING_AI.match(text)
    readings = [_moving_ai_rows(text, header, source)] if header else _readings(text, source)
    for rows in readings:
        layout = _layout(rows)
        check_table_size(sum(map(len, layout)), len(MOVES), f"use a smaller map than {source}")
        layout = with_ends(layout, start, goal)
        for mark, name in ((START, "start"), (GOAL, "goal")):
            if not any(mark in row for row in layout):
                advice = "a MovingAI map marks none, so" if header else f"mark it with {mark}, or"
                raise BadInput(
                    f"{source}: the map has no {name}; {advice} set plant.{name}=[x,y] "
                    "(column, then row, from 0 at the top left)"
                )
        stranded = stranded_start(layout)
        if stranded is None:
            return layout
        place = f"{list(rows)[stranded.y]}:{stranded.x + 1}"
    raise BadInput(f"{source}:{place}: the goal is unreachable from this start")


def _moving_ai_rows(text: str, header: re.Match[str], source: str) -> Lines:
    size = {name: int(value) for name, value in re.findall(r"(\w+)\s+(\d+)", header[1].lower())}
    lines = enumerate(text[header.end() :].upper().split("\n"), header[0].count("\n") + 1)
    rows = {number: line.strip() for number, line in lines if line.strip()}
    if len(rows) != size.get("height"):
        raise BadInput(f"{source}: the map has {len(rows)} rows, and its height is {size.get('height')}")
    for number, row in rows.items():
        if len(row) != size.get("width"):
            raise BadInput(
                f"{source}:{number}: this row has {len(row)} cells, and the width is {size.get('width')}"
            )
        if unknown := set(row) - _TERRAIN.keys():
            column = min(map(row.index, unknown))
            raise BadInput(
                f"{source}:{number}:{column + 1}: unknown character {row[column]!r}; "
                f"a MovingAI map has only {' '.join(_TERRAIN)}"
            )
    return {number: row.translate(str.maketrans(_TERRAIN)) for number, row in rows.items()}


def _readings(text: str, source: str) -> list[Lines]:
    """The rows that the file may mean, the likeliest first. They differ only in blank rows and columns."""
    if declared := _EXCEL_SEPARATOR.match(text):
        text = "\n" * declared[0].count("\n") + text[declared.end() :].replace(declared[1], ",")
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip(" \xa0")}
    notes = _notes(lines, source)
    lines = {number: line.upper().replace(";", ",") for number, line in lines.items() if number not in notes}
    table = _table(lines, source)
    if table is None:
        return [_same_width(_text_rows(lines, source), source)]
    return _readings_of_table(table, notes, source)


def _notes(lines: Lines, source: str) -> set[int]:
    """The titles and comments. Any other line with a foreign character is a mistake, and is refused."""
    foreign = {number: found for number, line in lines.items() if (found := _FOREIGN.search(line))}
    plain = [number for number, line in lines.items() if number not in foreign and line.strip('#,;"\t ')]
    width = len(_SEPARATORS.sub("", lines[plain[0]])) if plain else 0
    for number, found in foreign.items():
        line = lines[number]
        among_rows = bool(plain) and plain[0] < number < plain[-1]
        marked = line.lstrip('" \t').startswith((WALL, "//", "%", ";"))
        if not (plain and _is_prose(line, width) and (marked or not among_rows)):
            if not plain:  # blame a row, and not the title above it
                number = min(foreign, key=lambda other: len(set(_FOREIGN.findall(lines[other]))))
                found = foreign[number]
            cause = "digits do not say which cells are walls; " if found[0].isdigit() else ""
            raise BadInput(
                f"{source}:{number}:{found.start() + 1}: unknown character {found[0]!r}; {cause}{_LEGEND}"
            )
    empty_comments = {number for number, line in lines.items() if line.strip(" ") == WALL and width > 1}
    return foreign.keys() | (empty_comments if foreign else set())


def _is_prose(line: str, width: int) -> bool:
    """Whether a line is words, and not a row with a slip of the hand or a remark beside it."""
    words = _SEPARATORS.sub(" ", line).split()
    leading_cells = "".join(takewhile(lambda word: not _FOREIGN.search(word), words))
    before = line[: line.index(words[0]) + len(words[0]) + 1]
    if leading_cells and (len(leading_cells) >= max(width, 3) or before.endswith((",", ";", "\t"))):
        return False
    foreign, letters = _FOREIGN.findall(line), "".join(words)
    if len(letters) in (width, len(words)) and len(set(foreign) - {"0", "1"}) < 2:
        return False
    letters = letters.strip(WALL)
    return 4 * len(foreign) >= len(letters) and len(foreign) > letters.count(FREE) + letters.count(WALL)


def _table(lines: Lines, source: str) -> Lines | None:
    """The rows of a CSV or TSV with a cell in each field, or None if the file is not that."""
    delimiter = next((mark for mark in ",\t" if any(mark in line for line in lines.values())), None)
    if delimiter is None:
        return None
    rows, crowded, fields_in_use = {}, [], 0
    for number, line in lines.items():
        try:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise BadInput(f"{source}:{number}: {error}") from error
        rows[number] = row = "".join([field.strip() or _BLANK for field in fields])
        fields_in_use = max(fields_in_use, len(fields) - row.count(_BLANK))
        if len(row) != len(fields) or '"' in row:
            crowded.append(number)
    if crowded and fields_in_use > 1:
        raise BadInput(f"{source}:{crowded[0]}: put one cell of the map in each field")
    return None if crowded else rows


def _readings_of_table(table: Lines, notes: set[int], source: str) -> list[Lines]:
    """A blank cell is free. Blank rows and columns may instead be the margins of the sheet."""
    filled = [number for number, row in table.items() if row.strip(_BLANK)]
    if not filled:
        return [{}]
    width = max(map(len, table.values()))
    whole = {number: row.ljust(width, _BLANK) for number, row in table.items()}
    left = min(width - len(whole[number].lstrip(_BLANK)) for number in filled)
    right = max(len(whole[number].rstrip(_BLANK)) for number in filled)
    trimmed = {number: table[number][left:right] for number in filled}
    free_is_written = any(FREE in row or "F" in row for row in trimmed.values())
    if free_is_written:
        _same_width(trimmed, source)
    inner = range(filled[0], filled[-1])
    if free_is_written and not any(_BLANK in row for row in trimmed.values()):
        readings = [trimmed, {number: row[left:right] for number, row in whole.items()}]
        doubtful = [number for number in table if number in inner and number not in trimmed]
    else:
        beside_notes = {note + step for note in notes for step in (-1, 1)}
        doubtful = [n for n in table if n in beside_notes and n not in inner and n not in trimmed]
        readings = [{number: row for number, row in whole.items() if number not in doubtful}, whole]
    if doubtful:
        without, with_it = map(_route_lengths, readings)
        if -1 not in without and without != with_it:
            raise BadInput(
                f"{source}:{doubtful[0]}: this blank row may be free cells or only spacing; "
                "fill it with . or delete it"
            )
    return readings


def _layout(rows: Lines) -> Layout:
    return tuple(row.translate(_SPELLINGS) for row in rows.values())


def _route_lengths(rows: Lines) -> list[int]:
    return list(route_lengths(_layout(rows)).values())


def _text_rows(lines: Lines, source: str) -> Lines:
    rows = {number: words for number, line in lines.items() if (words := _SEPARATORS.sub(" ", line).split())}
    if any(len(words) > 1 for words in rows.values()):
        for number, words in rows.items():
            if any(len(word) > 1 for word in words):  # a gap may have been meant as a free cell
                raise BadInput(
                    f"{source}:{number}: put a space between all cells of a map or between none, "
                    "and write . for a free cell"
                )
    return {number: "".join(words) for number, words in rows.items()}


def _same_width(rows: Lines, source: str) -> Lines:
    width = len(next(iter(rows.values()), ""))
    for number, row in rows.items():
        if len(row) != width:
            raise BadInput(f"{source}:{number}: this row has {len(row)} cells and the first has {width}")
    return rows
