"""Exact dynamic programming on a plant's true rules: the yardstick for learned policies."""

import numpy as np

from epochq.plants.maps import GOAL, MOVES, PIT, START, WALL


class Rules:
    """`outcomes[state][action]` is a list of (probability, next state, reward, terminated)."""

    def __init__(self, outcomes, start):
        self.start = np.asarray(start) / np.sum(start)
        shape = len(outcomes), len(outcomes[0])
        self.moves, self.rewards = np.zeros((*shape, shape[0])), np.zeros(shape)
        for state, action in np.ndindex(shape):
            for probability, after, reward, terminated in outcomes[state][action]:
                self.rewards[state, action] += probability * reward
                self.moves[state, action, after] += probability * (not terminated)

    @classmethod
    def of_gym(cls, env):
        return cls(env.unwrapped.P, env.unwrapped.initial_state_distrib)

    @classmethod
    def of_grid(cls, layout, slip=0.0, step_cost=0.0, goal_reward=1.0, pit_reward=-1.0):
        height, width, moves = len(layout), len(layout[0]), list(MOVES.values())

        def outcome(row, column, move, probability):
            to = row + move[0], column + move[1]
            if not (0 <= to[0] < height and 0 <= to[1] < width) or layout[to[0]][to[1]] == WALL:
                to = row, column
            ending = {GOAL: goal_reward, PIT: pit_reward}.get(layout[to[0]][to[1]])
            return probability, to[0] * width + to[1], (ending or 0) - step_cost, ending is not None

        turns = ((0, 1 - slip), (1, slip / 3), (2, slip / 3), (3, slip / 3))
        outcomes = [
            [[outcome(*cell, moves[(action + turn) % 4], p) for turn, p in turns] for action in range(4)]
            for cell in np.ndindex(height, width)
        ]
        return cls(outcomes, [cell == START for cell in "".join(layout)])

    def value(self, actions, gamma):
        """The discounted value of following `actions` from the start."""
        return float(self.start @ self._values(actions, gamma))

    def optimum(self, gamma):
        actions, states = self.rewards.argmax(axis=1), np.arange(len(self.start))
        while True:
            q = self.rewards + gamma * self.moves @ self._values(actions, gamma)
            better = q.max(axis=1) > q[states, actions] + 1e-12 * np.abs(q).max()
            if not better.any():
                return self.value(actions, gamma)
            actions = np.where(better, q.argmax(axis=1), actions)

    def _values(self, actions, gamma):
        states = np.arange(len(actions))
        return np.linalg.solve(
            np.eye(len(states)) - gamma * self.moves[states, actions], self.rewards[states, actions]
        )
