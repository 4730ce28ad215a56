"""Grid maps: the text format, and the built-in ones."""

import re
from collections import deque

from epochq.controller.discretizer import check_table_size
from epochq.controller.errors import BadInput

Layout = tuple[str, ...]

START, GOAL, WALL, FREE, PIT = "SG#.X"
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}

MAZE = (".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", ".........")


def _with_wall(wall: str) -> Layout:
    return ("........G", ".........", ".........", wall, ".........", "...S.....")


# Sutton and Barto's changing mazes: before, after, and the steps until the change.
CHANGING = {
    "blocking": (_with_wall("########."), _with_wall(".########"), 1000),
    "shortcut": (_with_wall(".########"), _with_wall(".#######."), 3000),
}

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_UNKNOWN = re.compile(r"[^SGXsgx#.,;\s]")


def parse_map(text: str, source: str) -> Layout:
    """Letter case, blank lines, and spaces, commas or semicolons between cells make no difference."""
    if stray := _UNKNOWN.search(text):
        line, column = (
            text.count("\n", 0, stray.start()) + 1,
            stray.start() - text.rfind("\n", 0, stray.start()),
        )
        raise BadInput(
            f"{source}:{line}:{column}: unknown character {stray.group()!r}; "
            "a map has S (start), G (goal), # (wall), . (free) and X (pit)"
        )
    rows = _rows_of(text, source)
    layout = tuple(rows.values())
    cells = "".join(layout)
    check_table_size(len(cells), len(MOVES), f"use a smaller map than {source}")
    for mark, meaning in ((START, "start"), (GOAL, "goal")):
        if mark not in cells:
            raise BadInput(f"{source}: the map has no {meaning} ({mark})")
    distances = distances_to_goal(layout)
    for start in re.finditer(START, cells):
        if distances[start.start()] < 0:
            row_index, column = divmod(start.start(), len(layout[0]))
            raise BadInput(
                f"{source}:{list(rows)[row_index]}:{column + 1}: the goal is unreachable from this start"
            )
    return layout


def _rows_of(text: str, source: str) -> dict[int, str]:
    """The rows of cells, by line number."""
    lines = {number: line.strip().rstrip(",; \t") for number, line in enumerate(text.upper().split("\n"), 1)}
    rows = {number: line for number, line in lines.items() if line}
    separated, width = any(map(_SEPARATOR.search, rows.values())), 0
    for number, line in rows.items():
        if separated:
            cells = _SEPARATOR.split(line)
            if any(len(cell) != 1 for cell in cells):  # a gap may have been meant as a free cell
                raise BadInput(
                    f"{source}:{number}: put a separator between all cells of a map or between none, "
                    "and write . for a free cell"
                )
            rows[number] = line = "".join(cells)
        width = width or len(line)
        if len(line) != width:
            raise BadInput(f"{source}:{number}: this row has {len(line)} cells and the first has {width}")
    return rows


def distances_to_goal(layout: Layout) -> list[int]:
    """The fewest steps from each cell to a goal, or -1."""
    width, cells = len(layout[0]), "".join(layout)
    distances = [-1] * len(cells)
    queue = deque(goal.start() for goal in re.finditer(GOAL, cells))
    for goal in queue:
        distances[goal] = 0
    while queue:
        cell = queue.popleft()
        column = cell % width
        for near in (cell - width, cell + width, cell - (column > 0), cell + (column < width - 1)):
            if 0 <= near < len(cells) and distances[near] < 0 and cells[near] in (FREE, START):
                distances[near] = distances[cell] + 1
                queue.append(near)
    return distances
