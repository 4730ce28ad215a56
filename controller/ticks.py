"""The ring of recent ticks: the loop appends to it, and logs and telemetry read it from elsewhere."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

CAPACITY = 1 << 16
NO_ACTION = -1


def tick_dtype(readings: int) -> np.dtype[np.void]:
    """A row holds an observation, the reward that came with it, and the action then chosen."""
    return np.dtype(
        [
            ("time", "<f8"),  # UNIX seconds; under the virtual clock, plant seconds since the run began
            ("episode", "<u4"),  # from 1
            ("step", "<u4"),  # 0 is the start state
            ("action", "<i4"),  # NO_ACTION on an episode's last row
            ("applied", "<i4"),  # the action that led here; NO_ACTION on an episode's first row
            ("reward", "<f8"),
            ("lateness", "<f4"),  # seconds
            ("trusted", "?"),  # false if the step to here spanned a stall or a stale sample
            ("readings", "<f8", (readings,)),
        ]
    )


class TickRing:
    """One writer, any number of readers, no lock: a reader that falls behind loses the oldest rows."""

    def __init__(self, readings: int) -> None:
        self.dtype = tick_dtype(readings)
        self.count = 0
        """Rows ever appended."""
        self._memory = bytearray(CAPACITY * self.dtype.itemsize)
        self._size = self.dtype.itemsize
        self._pack = struct.Struct(f"<dIIiidf?{readings}d").pack_into

    def append(self, *fields: float) -> None:
        self._pack(self._memory, self.count % CAPACITY * self._size, *fields)
        self.count += 1

    def since(self, position: int) -> tuple[NDArray[Any], int]:
        """A copy of the rows from `position` on that are still held, and the position to ask for next."""
        end = self.count
        # Half the ring is margin, against the writer coming round while the rows are copied.
        start = max(position, end - CAPACITY // 2, 0)
        first, last = start % CAPACITY * self._size, end % CAPACITY * self._size
        data = self._memory[first:last] if first <= last else self._memory[first:] + self._memory[:last]
        return np.frombuffer(data, self.dtype), end
