import numpy as np
import pytest

import epochq
from benchmarks.by_hand import ByHand
from epochq.controller.tabular.paper import PaperLearner, PaperOptions
from epochq.plants.grid import Grid, GridOptions
from epochq.plants.maps import MAZE

_ = None
FIG_3 = [
    [14, 13, 12, 11, 10, 9, 8, _, 0],
    [15, 14, _, 10, 9, 8, 7, _, 1],
    [14, 13, _, 9, 8, 7, 6, _, 2],
    [13, 12, _, _, 7, 6, 5, 4, 3],
    [12, 11, 10, 9, 8, _, 6, 5, 4],
    [13, 12, 11, 10, _, 8, 7, 6, 5],
]


def sweep(learner):
    while learner.sweep():
        pass


def chain(outcome="terminated"):
    """0 -> 1 -> 2 -> end, with reward 2 on the last step."""
    learner = ByHand(PaperLearner(epochq.Spec(states=4, actions=1), PaperOptions(), 0))
    learner.begin(0)
    learner.step(0, 0.0, 1, False, True)
    learner.step(0, 0.0, 2, False, True)
    learner.step(0, 2.0, 3, outcome == "terminated", True)
    learner.end_episode(outcome)
    sweep(learner)
    return learner.q[:, 0]


def test_eq_5_by_hand():
    last = 0.2 + 0.1 * (2 * 0.855 - 0.2)
    middle = 0.1 * (2 * 0.855**2 + 0.95 * last)
    first = 0.1 * (2 * 0.855**3 + 0.95 * middle)
    assert chain() == pytest.approx([first, middle, last, 0])


def test_a_truncated_episode_has_no_sweep():
    assert chain("truncated") == pytest.approx([0, 0, 0.2, 0])


def test_the_queue_holds_the_distances_of_fig_3():
    maze = Grid(MAZE, GridOptions())
    learner = ByHand(PaperLearner(maze.spec, PaperOptions(), 0))
    visited = {state for state, distance in enumerate(np.ravel(FIG_3)) if distance is not None}
    moves = [
        (state, action, maze._next[4 * state + action]) for state in visited - {8} for action in range(4)
    ]
    for state, action, after in sorted(moves, key=lambda move: move[2] == 8):
        if after in visited:
            learner.begin(state)
            learner.step(action, float(after == 8), after, after == 8, True)
    learner.end_episode("terminated")
    sweep(learner)
    distances = {node % 54: distance for node, distance in learner.queue[: len(visited)].tolist()}
    assert [[distances.get(9 * row + column) for column in range(9)] for row in range(6)] == FIG_3


def test_the_maze_gives_table_1():
    runs = [epochq.train("maze", 50, seed, settings={"learner.name": "paper"}) for seed in range(60)]
    assert np.mean([e.steps for run in runs for e in run.episodes[1:]]) == pytest.approx(17.225, rel=0.05)
