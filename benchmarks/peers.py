"""The libraries that epochq is measured against. `make bench` installs them."""

import contextlib
import io
from time import perf_counter

from epochq.plants import maps
from epochq.plants.grid import Grid, GridOptions


def maze_step_s(act, steps=20_000):
    """Seconds per call of `act(state, reward, terminated) -> action` on the maze, less the plant's time."""
    maze = Grid(maps.MAZE, GridOptions())
    calls, state, reward, ended = [], maze.start(), 0.0, False
    for _ in range(steps):
        calls.append((state, reward, ended))
        action = act(state, reward, ended)
        if ended:
            state, reward, ended = maze.start(), 0.0, False
        else:
            step = maze.step(action)
            state, reward, ended = step.observation, step.reward, step.terminated
    began = perf_counter()
    for call in calls:
        act(*call)
    return (perf_counter() - began) / steps


def simple_rl_step_s():
    """simple-rl's bare Q-learning step: choose and update."""
    with contextlib.redirect_stdout(io.StringIO()):  # it lists the optional libraries that it lacks
        from simple_rl.agents import QLearningAgent

    agent = QLearningAgent([0, 1, 2, 3], gamma=0.95)
    return maze_step_s(lambda state, reward, ended: agent.act(state, reward))
