"""A grid world: walk from a start to a goal."""

import re
from typing import cast

import numpy as np
from pydantic import Field

from epochq.controller.plant import Simulation, Spec, Step
from epochq.controller.policy import Policy
from epochq.controller.settings import Settings
from epochq.plants.maps import GOAL, MOVES, PIT, START, WALL, Layout

_ARROWS = "^>v<"


class GridOptions(Settings):
    slip: float = Field(0.0, ge=0, le=1)
    """The chance that a move goes one of the three other ways instead."""
    step_cost: float = 0.0
    """Taken off the reward of every step, the last one too."""
    goal_reward: float = 1.0
    pit_reward: float = -1.0


class Grid(Simulation):
    """A move into a wall or off the edge goes nowhere. Goals and pits end the episode."""

    def __init__(self, layout: Layout, options: GridOptions) -> None:
        cells = len(layout) * len(layout[0])
        self.spec = Spec(
            states=cells,
            actions=len(MOVES),
            action_names=tuple(MOVES),
            max_steps=max(10_000, 4 * cells),
            layout=layout,
        )
        self._slip, self._pay = options.slip, 0.0 - options.step_cost
        self._endings = {GOAL: options.goal_reward + self._pay, PIT: options.pit_reward + self._pay}
        self._state = 0
        self._step = Step(0)
        self._build(layout)

    def start(self) -> int:
        starts = self._starts
        self._state = starts[self.context.rng.integers(len(starts)) if len(starts) > 1 else 0]
        return self._state

    def step(self, action: int) -> Step:
        if self._slip and (draw := self.context.rng.random()) < self._slip:
            action = (action + 1 + int(3 * draw / self._slip)) % 4
        step = self._step
        step.observation = self._state = state = self._next[self._state * 4 + action]
        cell = self._cells[state]
        step.terminated = ended = cell in self._endings
        step.reward = self._endings[cell] if ended else self._pay
        return step

    def route(self, policy: Policy) -> tuple[list[str], int | None]:
        """The map with the policy's way from the first start, and its length if it reaches a goal."""
        policy.reset()
        cells, state, steps = list(self._cells), self._starts[0], 0
        while cells[state] not in _ARROWS and cells[state] not in self._endings:
            action = cast(int, policy.act(state))
            cells[state] = _ARROWS[action]
            state, steps = self._next[state * 4 + action], steps + 1
        cells[self._starts[0]] = START
        width, text = len(self.spec.layout[0]), "".join(cells)
        rows = [text[first : first + width] for first in range(0, len(text), width)]
        return rows, steps if cells[state] == GOAL else None

    def _build(self, layout: Layout) -> None:
        self._cells = "".join(layout)
        self._starts = [start.start() for start in re.finditer(START, self._cells)]
        height, width = len(layout), len(layout[0])
        walls = np.frombuffer(self._cells.encode(), np.uint8).reshape(height, width) == ord(WALL)
        blocked = np.pad(walls, 1, constant_values=True)
        here = np.arange(walls.size, dtype=np.int32).reshape(walls.shape)
        moves = [
            np.where(blocked[1 + down :, 1 + right :][:height, :width], here, here + down * width + right)
            for down, right in MOVES.values()
        ]
        self._next = np.stack(moves, axis=-1).ravel().data  # indexes to plain ints, quickly


class ChangingGridOptions(GridOptions):
    change_after: int | None = Field(None, ge=0)
    """The walls move at the first reset after this many steps."""


class ChangingGrid(Grid):
    """A grid whose walls move once."""

    def __init__(self, before: Layout, after: Layout, steps: int, options: ChangingGridOptions) -> None:
        super().__init__(before, options)
        self._after: Layout | None = after
        self._change_after = steps if options.change_after is None else options.change_after

    def start(self) -> int:
        if self._after and self.context.ticks >= self._change_after:
            self._build(self._after)
            self._after = None
        return super().start()
