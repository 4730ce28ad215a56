"""The one record of what happened. The loop appends to a ring, which learners, logs and telemetry read."""

import struct
from collections.abc import Callable
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.plant import Observation, Spec, actuators_of, readings_of

Ticks = NDArray[Any]
"""Rows of `tick_dtype`."""

NO_ACTION = -1
BY_VALUE = -2
"""In place of an action's number, where actuator values were given."""
LOGGED = -3
"""As the `action` of a row that was made from a log.

Its `applied` is what was sent before it, and its `lateness` how far apart the log's own rows were.
"""

LAST_STEP = 2**32 - 1
"""After it a row's `step` starts again from 0. An operation at 1 kHz gets there in 50 days."""

MIN_CAPACITY = 1 << 16
_MAX_BYTES = 1 << 26

HEAD = [
    ("time", "<f8"),  # UNIX seconds; under the virtual clock, plant seconds since the run began
    ("episode", "<u4"),  # from 1
    ("step", "<u4"),  # 0 is the start state
    ("action", "<i4"),  # NO_ACTION on an episode's last row
    ("applied", "<i4"),  # the action that led here; NO_ACTION on an episode's first row
    ("reward", "<f8"),
    ("lateness", "<f4"),  # seconds
    ("trusted", "?"),  # false if the step to here spanned a stall or a stale sample
    ("terminated", "?"),
]
"""The fields that are the same for every plant."""


def tick_dtype(readings: int, actuators: int, setpoints: int = 0) -> np.dtype[np.void]:
    """A row holds an observation, the reward that came with it, and the action then chosen."""
    return np.dtype(
        [
            *HEAD,
            ("readings", "<f8", (readings,)),  # a discrete plant has one, its state
            ("command", "<f8", (actuators,)),  # the values of `action`; zeros for NO_ACTION
            ("applied_command", "<f8", (actuators,)),  # and of `applied`
            ("setpoints", "<f8", (setpoints,)),  # those that `reward` and `action` are for
            ("fallback", "?"),  # whether the task's fallback chose `action`
        ]
    )


def tick_dtype_of(spec: Spec) -> np.dtype[np.void]:
    return tick_dtype(len(readings_of(spec)), len(actuators_of(spec)), len(spec.setpoints))


class TickRing:
    """One writer, any number of readers, no lock: a reader that falls behind loses the oldest rows.

    It has room for the plant's longest episode, up to 64 MB.
    """

    def __init__(self, spec: Spec) -> None:
        self.dtype = tick_dtype_of(spec)
        self.capacity = max(MIN_CAPACITY, min(spec.max_steps + 1, _MAX_BYTES // self.dtype.itemsize))
        self.count = 0
        """Rows ever appended."""
        self._memory = bytearray(self.capacity * self.dtype.itemsize)
        self._rows = np.frombuffer(self._memory, self.dtype)
        self.slots = chain.from_iterable(repeat(range(0, len(self._memory), self.dtype.itemsize)))
        self._setpoints = bytearray(self.dtype["setpoints"].itemsize)
        self.on_fallback = bytearray(1)
        """Its one byte goes into every row from now on."""
        self.write = _writer(spec, self._memory, self._setpoints, self.on_fallback)

    def aim(self, setpoints: tuple[float, ...]) -> None:
        """These go into every row from now on."""
        struct.pack_into(f"<{len(setpoints)}d", self._setpoints, 0, *setpoints)

    def append(self, *fields: Any) -> None:
        """Takes the fields of `HEAD`, in order, and the observation. Either action may be a tuple.

        The tick spares itself this call, and takes the two steps itself.
        """
        self.write(next(self.slots), *fields)
        self.count += 1

    def since(self, position: int) -> tuple[Ticks, int]:
        """For any thread: a copy of the rows from `position` on that are still held, and where they end."""
        end = self.count
        # Half the ring is margin, against the writer coming round while the rows are copied.
        return self.view(max(position, end - self.capacity // 2, 0), end).copy(), end

    def view(self, start: int, end: int) -> Ticks:
        """For the writer's thread: those of these rows that are still held, until its next append."""
        if end - start > self.capacity:
            start = end - self.capacity
        first = start % self.capacity
        last = first + end - start
        if last <= self.capacity:
            return self._rows[first:last]
        return np.concatenate([self._rows[first:], self._rows[: last - self.capacity]])


def _writer(
    spec: Spec, memory: bytearray, setpoints: bytearray, on_fallback: bytearray
) -> Callable[..., None]:
    head = "<" + "".join(np.dtype(kind).char for _, kind in HEAD) + "d" * len(readings_of(spec))
    values = struct.Struct(f"<{len(actuators_of(spec))}d")
    discrete = not spec.sensors
    if discrete and not values.size:
        return partial(struct.Struct(head).pack_into, memory)
    pack = struct.Struct(head + f"{values.size}s" * 2 + f"{len(setpoints)}s1s").pack_into
    commands = [values.pack(*row) for row in spec.action_values or [()] * spec.actions]
    commands.append(bytes(values.size))  # NO_ACTION's

    def write(
        offset: int, time: float, episode: int, step: int, action: Any, applied: Any, reward: float,
        lateness: float, trusted: bool, terminated: bool, seen: Observation,
    ) -> None:  # fmt: skip
        if type(action) is int:
            command = commands[action]
        else:
            action, command = BY_VALUE, values.pack(*action)
        if type(applied) is int:
            before = commands[applied]
        else:
            applied, before = BY_VALUE, values.pack(*applied)
        pack(
            memory, offset, time, episode, step, action, applied, reward, lateness, trusted, terminated,
            *((seen,) if discrete else seen), command, before, setpoints, on_fallback,
        )  # fmt: skip

    return write
