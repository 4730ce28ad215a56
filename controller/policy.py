"""What was learned, frozen: a table of best actions that needs no compiled code."""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from epochq.controller.errors import BadInput
from epochq.controller.plant import Floats, Observation


@dataclass(frozen=True, eq=False)
class Policy:
    """Call it with an observation to get the best known action, with no exploration."""

    actions: NDArray[np.int32]
    """The best action in each state."""
    values: Floats
    """The discounted reward expected from each state; NaN where nothing is known."""
    edges: tuple[tuple[float, ...], ...] = ()
    """Per sensor, the boundaries between bins. A reading on one falls in the upper bin.
    States are numbered in C order. Empty for a discrete plant."""
    encode: Callable[[Observation], Observation] | None = None
    """From the plant's own observations to the learner's, as for a Gymnasium space."""
    decode: Callable[[int], object] | None = None
    """From an action's number to the plant's own action."""

    def __call__(self, observation: Observation) -> object:
        if self.encode:
            observation = self.encode(observation)
        action = int(self.actions[self.state(observation)])
        return self.decode(action) if self.decode else action

    def state(self, observation: Observation) -> int:
        """The row of the table that an observation falls in."""
        if not self.edges:
            state = operator.index(observation)
            if not 0 <= state < len(self.actions):
                raise BadInput(f"state {state} is outside 0 to {len(self.actions) - 1}")
            return state
        if len(observation) != len(self.edges) or any(map(math.isnan, observation)):
            raise BadInput(f"the policy needs {len(self.edges)} readings and no NaN, not {observation}")
        state = 0
        for reading, edges in zip(observation, self.edges, strict=True):
            state = state * (len(edges) + 1) + bisect_right(edges, float(reading))
        return state
