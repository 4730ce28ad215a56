import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import epochq
from epochq.catalog import make_plant
from epochq.config import load_config
from epochq.plants.map_files import parse_map
from epochq.plants.maps import MAZE, Cell

ARENA = "type octile\nheight 3\nwidth 4\nmap\n.GT@\nS.WO\n....\n"
TITLES = ["Maze", "# my maze", "// v2, by Jo", "4x4", "# S = start, G = goal, # = wall", "迷路", "Level 1;;;"]


@given(
    ending=st.sampled_from(["\n", "\r\n", "\r", "  \n", "\n\n"]),
    between=st.sampled_from(["", " ", "\t", ",", ";", ", "]),
    case=st.sampled_from([str.upper, str.lower]),
    top=st.sampled_from(["", "\ufeff", *(title + "\n" for title in TITLES)]),
)
def test_a_map_reads_the_same_however_it_was_saved(tmp_path_factory, ending, between, case, top):
    path = tmp_path_factory.mktemp("maps") / "ma pièce.txt"
    path.write_bytes((top + case(ending.join(between.join(row) for row in MAZE))).encode())
    assert make_plant(load_config(path)).spec.layout == MAZE


@pytest.mark.parametrize("layout", [MAZE, ("S#G", "...", "#X#"), ("....", ".S#G", "..#.", "....")])
@pytest.mark.parametrize("free", [".", ""])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter, top", [(",", ""), ("\t", ""), (";", "sep=;\n"), ("|", "sep=|\n")])
def test_a_spreadsheet_reads_as_its_text(layout, free, quoting, delimiter, top):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([cell.replace(".", free) for cell in row] for row in layout)
    assert parse_map(top + file.getvalue(), "m") == layout


@pytest.mark.parametrize(
    "text, layout",
    [
        ("SFFF\nFHFH\nHFFG", ("S...", ".X.X", "X..G")),
        ('Lake\n"SFFF",\n"HFFG",', ("S...", "X..G")),
        ("# A room\n#\n#####\n#S.G#\n# the south wall\n#####\nDrawn in May", ("#####", "#S.G#", "#####")),
        ("# # #\nS . G\n# # #", ("###", "S.G", "###")),
        ("\tS.\n\t.G", ("S.", ".G")),
        (",,,\n,S,.,\n,.,G,\n,,,", ("S.", ".G")),
        ("S,#,G\n.,#,.\n,,", ("S#G", ".#.", "...")),
        ("S,#,.\n,,\n#,#,G", ("S#.", "...", "##G")),
        ("Room,,\n,,\nS,,#\n#,,G", ("S.#", "#.G")),
        ("S\n#\t\tG", ("S..", "#.G")),
        ("Room\nS\t\tG\n\t#\t", ("S.G", ".#.")),
        ("A,B,C\nS,.,G", ("S.G",)),
    ],
)
def test_other_ordinary_maps(text, layout):
    assert parse_map(text, "m") == layout


def test_a_moving_ai_map_takes_its_ends_from_the_settings():
    assert parse_map(ARENA, "m", Cell(x=1, y=0), Cell(x=3, y=2)) == (".S##", "..##", "...G")


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "m: the map has no start"),
        (",,\n,,", "m: the map has no start"),
        ("S..", "m: the map has no goal"),
        ("\n.S#G", "m:2:2: the goal is unreachable"),
        ("SXG", "unreachable"),
        ("#S\nG#", "unreachable"),
        ("S.G\n.?.", r"m:2:2: unknown character '\?'"),
        ("..oo....\nS......G", "m:1:3: unknown character 'o'"),
        ("SFFG\nFFOO", "m:2:3: unknown character 'O'"),
        ("S..G\n..?..", "m:2:3: unknown character"),
        ("S..G\n....  # the last row of all", "m:2:9: unknown character"),
        ("S,,G\n#,,,the last row of all", "m:2:5: unknown character"),
        ("S.G\nupstairs\n...", "m:2:1: unknown character"),
        ("My maze\n1,0,1\n1,0,0", "m:2:1: .*digits do not say which cells are walls"),
        ("S0G\n010", "digits do not say"),
        ("S.G\n..", "m:2: this row has 2 cells and the first has 3"),
        ("S,.,G\n.,.", "m:2: this row has 2 cells and the first has 3"),
        ("#S #\n# G#", "m:1: .*write . for a free cell"),
        ("S G\n...", "write . for a free cell"),
        ("S,..,G", "m:1: put one cell of the map in each field"),
        ("S,.\n,\n.,G", "m:2: this blank row may be"),
        ("Room\n,,\nS,#,G\n,#,\n,,", "m:2: this blank row may be"),
        (",o,\nS,,G", "m:1:2: unknown character"),
        (ARENA, r"no start; .*plant.start=\[x,y\] \(column, then row"),
        (ARENA.replace("height 3", "height 4"), "3 rows, and its height is 4"),
        (ARENA.replace("@", ""), "m:5: this row has 3 cells, and the width is 4"),
        (ARENA.replace("@", "#"), "m:5:4: unknown character '#'"),
        ("SG" + "." * 5_000_000, "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_map_names_the_place_and_the_cause(text, message):
    with pytest.raises(epochq.BadInput, match=message):
        parse_map(text, "m")
