import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import epochq
from epochq.controller.plant import Context
from epochq.plants import maps
from epochq.plants.grid import Grid, GridOptions
from epochq.plants.loading import load_object
from tests.parts import ROOT


class TestSlipperyMaze(epochq.PlantConformance):
    def make_plant(self):
        return Grid(("S.X", "S.G"), GridOptions(slip=0.3))


class TestExamplePlant(epochq.PlantConformance):
    def make_plant(self):
        return load_object("corridor.py:Corridor", ROOT / "examples")()


def test_conformance_catches_a_plant_with_its_own_randomness():
    class Unseeded(Grid):
        draws = iter(range(10**6))

        def step(self, action):
            return epochq.Step(0, float(next(self.draws)))

    class Suite(epochq.PlantConformance):
        def make_plant(self):
            return Unseeded(("SG",), GridOptions())

    with pytest.raises(AssertionError, match=r"context\.rng"):
        Suite().test_one_seed_gives_one_result()


def test_rewards_and_endings():
    grid = Grid(("XS#", ".G."), GridOptions(step_cost=0.5, goal_reward=3, pit_reward=-7))
    outcomes = []
    for action in range(4):
        grid.start()
        step = grid.step(action)
        outcomes.append((step.observation, step.reward, step.terminated))
    assert outcomes == [(1, -0.5, False), (1, -0.5, False), (4, 2.5, True), (0, -7.5, True)]


def test_slip_goes_evenly_to_the_other_three_ways():
    grid = Grid(("...", ".S.", "..G"), GridOptions(slip=0.3))
    grid.context = Context()
    ends = Counter((grid.start(), grid.step(0).observation)[1] for _ in range(20_000))
    assert [ends[cell] / 20_000 for cell in (1, 5, 7, 3)] == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.01)


def test_a_finished_plant_refuses_a_step():
    async def overstep(grid):
        await grid.reset()
        grid.apply(1)
        await grid.observe()
        grid.apply(1)

    with pytest.raises(epochq.PlantFault, match="after its episode ended"):
        asyncio.run(overstep(Grid(("SG",), GridOptions())))


@given(
    ending=st.sampled_from(["\n", "\r\n", "\r", "  \n", "\n\n"]),
    between=st.sampled_from(["", " ", "\t", ",", ";"]),
    case=st.sampled_from([str.upper, str.lower]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_a_map_reads_the_same_however_it_was_saved(tmp_path_factory, ending, between, case, bom):
    path = tmp_path_factory.mktemp("maps") / "ma pièce.txt"
    path.write_bytes((bom + case(ending.join(between.join(row) for row in maps.MAZE))).encode())
    assert epochq.train(path, 0)._run.spec.layout == maps.MAZE


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "m: the map has no start"),
        ("S..", "m: the map has no goal"),
        ("\n.S#G", "m:2:2: the goal is unreachable"),
        ("SXG", "unreachable"),
        ("#S\nG#", "unreachable"),
        ("S.G\n.?.", r"m:2:2: unknown character '\?'"),
        ("S.G\n..", "m:2: this row has 2 cells and the first has 3"),
        ("#S #\n# G#", "m:1: .*write . for a free cell"),
        ("S,,G\n.,,.", "m:1: .*write . for a free cell"),
        ("S G\n...", "write . for a free cell"),
        ("SG" + "." * 5_000_000, "past the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_map_names_the_place_and_the_cause(text, message):
    with pytest.raises(epochq.BadInput, match=message):
        maps.parse_map(text, "m")
