"""Dead time between a command and its effect, for the simulator and the emulator alike."""

from collections import deque
from collections.abc import Callable, Sequence

from epochq.plants.physics.base import Physics

Advance = Callable[[Sequence[float], float], None]


def lagging(physics: Physics, actuators: int, period_s: float) -> Advance:
    """`physics.advance`, with the values taking effect `plant.delay` ticks late, and none on the way yet."""
    if not physics.options.delay:
        return physics.advance
    # Values, and how long each was held: in ticks, so that whole ticks add up exactly.
    on_the_way: deque[tuple[Sequence[float], float]] = deque([((0.0,) * actuators, physics.options.delay)])

    def advance(values: Sequence[float], seconds: float) -> None:
        ticks = seconds / period_s
        on_the_way.append((values, ticks))
        while ticks > 0:
            values, held = on_the_way.popleft()
            if held > ticks:
                on_the_way.appendleft((values, held - ticks))
            physics.advance(values, min(held, ticks) * period_s)
            ticks -= held

    return advance
