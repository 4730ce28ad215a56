"""Every tick, as fixed-size records in numbered files. A crash can tear the last record and no other."""

import contextlib
import math
import os
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from epochq.controller.errors import BadInput
from epochq.store.files import sync, sync_folder

_FILES = 16  # in a full log; the oldest is deleted to make room
_MAX_FILE_BYTES = 1 << 31
_CHUNK_ROWS = 16_384


class TickLog:
    def __init__(self, folder: Path, dtype: np.dtype[np.void]) -> None:
        self.folder, self.dtype = folder, dtype

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]" * 8 + ".bin"))

    @contextlib.contextmanager
    def snapshot(self) -> Iterator["Ticks"]:
        """The log as it is now, whatever a live run then adds or deletes."""
        with contextlib.ExitStack() as held:
            parts: list[_Part] = []
            for path in reversed(self.files()):
                try:
                    parts.insert(0, _Part(held.enter_context(path.open("rb")), self.dtype))
                except FileNotFoundError:
                    break
                except OSError as error:
                    raise BadInput(f"{path}: {error.strerror}") from error
            yield Ticks(parts)

    def cut_after(self, episode: int) -> None:
        """Remove the rows of all later episodes, and any torn record."""
        for path in reversed(self.files()):
            with path.open("r+b") as file:
                if kept := _Part(file, self.dtype).rows_before(episode + 1):
                    file.truncate(kept * self.dtype.itemsize)
                    return
            path.unlink()


class _Part:
    """One open file of the log."""

    def __init__(self, file: IO[bytes], dtype: np.dtype[np.void]) -> None:
        self._file, self._dtype = file, dtype
        self.rows = os.fstat(file.fileno()).st_size // dtype.itemsize
        if self.rows and self._episode_at(self.rows - 1) == math.inf:
            self.rows = self.rows_before(math.inf)

    def rows_before(self, episode: float) -> int:
        return bisect_left(range(self.rows), episode, key=self._episode_at)

    def read(self, start: int, count: int) -> NDArray[Any]:
        self._file.seek(start * self._dtype.itemsize)
        data = self._file.read(count * self._dtype.itemsize)
        if len(data) < count * self._dtype.itemsize:
            raise BadInput(f"{self._file.name} was cut while it was being read; try again")
        return np.frombuffer(data, self._dtype)

    def _episode_at(self, row: int) -> float:
        # After a power cut, a file can end in zeros that were never written.
        return int(self.read(row, 1)["episode"][0]) or math.inf


class Ticks:
    """The rows of a snapshot, to be read a little at a time."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(part.rows for part in self._parts)

    def chunks(self, from_episode: int = 0) -> Iterator[NDArray[Any]]:
        for part in self._parts:
            for start in range(part.rows_before(from_episode), part.rows, _CHUNK_ROWS):
                yield part.read(start, min(_CHUNK_ROWS, part.rows - start))


class TickWriter:
    """Appends to a log that ends in a whole record, and keeps all its files together under `max_bytes`.

    It runs beside the real-time tick, so an append is a few system calls on a file that is kept open.
    """

    def __init__(self, log: TickLog, max_bytes: float, durable: bool = False) -> None:
        """With `durable`, each append is on the disk itself before it returns."""
        self._durable = durable
        self.dropped_oldest = False
        self._log, self._size = log, log.dtype.itemsize
        self._max_rows = max(1, int(max_bytes // self._size))
        self._file_rows = max(1, min(self._max_rows // _FILES, _MAX_FILE_BYTES // self._size))
        self._paths = deque(log.files())
        self._rows = deque(path.stat().st_size // self._size for path in self._paths)
        self._total = sum(self._rows)
        self._file: IO[bytes] | None = None
        self._make_room(0)  # so that the first append is as light as the rest

    def append(self, rows: NDArray[Any]) -> None:
        self.dropped_oldest |= len(rows) > self._max_rows
        rows = rows[-self._max_rows :]
        while len(rows):
            file, count = self._make_room(len(rows))
            data, rows = rows[:count].view(np.uint8).data, rows[count:]
            while data:
                data = data[file.write(data) :]
            self._rows[-1] += count
            self._total += count
            if self._durable:
                sync(file)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _make_room(self, wanted: int) -> tuple[IO[bytes], int]:
        """The file to append to, and how many of the rows it can take."""
        if not self._rows or self._rows[-1] >= self._file_rows:
            self._start_file()
        count = min(wanted, self._file_rows - self._rows[-1])
        while self._total + count > self._max_rows:
            self._paths.popleft().unlink(missing_ok=True)
            self._total -= self._rows.popleft()
            self.dropped_oldest = True
        self._file = self._file or self._paths[-1].open("ab", buffering=0)
        return self._file, count

    def _start_file(self) -> None:
        self.close()
        self._log.folder.mkdir(exist_ok=True)
        path = self._log.folder / f"{int(self._paths[-1].stem) + 1 if self._paths else 1:08}.bin"
        path.touch()
        if self._durable:
            sync_folder(self._log.folder)
        self._paths.append(path)
        self._rows.append(0)
