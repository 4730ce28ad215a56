"""Every tick, as fixed-size records in numbered files. A crash can tear the last record and no other."""

import contextlib
import os
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FILES = 16  # in a full log; the oldest is deleted to make room
_MAX_FILE_BYTES = 1 << 25


class TickLog:
    def __init__(self, folder: Path, dtype: np.dtype[np.void]) -> None:
        self.folder, self.dtype = folder, dtype

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]" * 8 + ".bin"))

    def parts(self) -> Iterator[NDArray[Any]]:
        """The whole records of each file, oldest first."""
        for file in self.files():
            with contextlib.suppress(FileNotFoundError):  # a live run has just deleted it
                if len(rows := self._read(file)):
                    yield rows

    def after(self, episode: int) -> NDArray[Any]:
        """The rows of all later episodes."""
        later = [np.empty(0, self.dtype)]
        for file in reversed(self.files()):
            rows = self._read(file)
            later.insert(0, rows[rows["episode"] > episode])
            if len(later[0]) < len(rows):
                break
        return np.concatenate(later)

    def cut_after(self, episode: int) -> None:
        """Remove the rows of all later episodes, and any torn record."""
        for file in reversed(self.files()):
            if kept := bisect_right(self._read(file)["episode"], episode):
                with file.open("r+b") as opened:
                    opened.truncate(kept * self.dtype.itemsize)
                return
            file.unlink()

    def _read(self, file: Path) -> NDArray[Any]:
        rows = np.fromfile(file, self.dtype, file.stat().st_size // self.dtype.itemsize)
        # After a power cut, a file's end can be blocks of zeros that were never written.
        return rows if not len(rows) or rows["episode"][-1] else rows[: np.count_nonzero(rows["episode"])]


class TickWriter:
    """Appends to a log, and keeps all its files together under `max_bytes`."""

    def __init__(self, log: TickLog, max_bytes: float) -> None:
        self._log, self._max_bytes = log, max_bytes
        self._file_rows = max(1, int(min(max_bytes / _FILES, _MAX_FILE_BYTES)) // log.dtype.itemsize)
        self._path: Path | None = None
        self._room = 0
        self.dropped_oldest = False

    def append(self, rows: NDArray[Any], sync: bool) -> None:
        while len(rows):
            if not self._room:
                self._start_file()
            assert self._path
            part, rows = rows[: self._room], rows[self._room :]
            room, self._room = self._room - len(part), 0  # if this write tears, the next starts a new file
            with self._path.open("ab") as file:
                file.write(part.data)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            self._room = room

    def _start_file(self) -> None:
        self._log.folder.mkdir(exist_ok=True)
        files = self._log.files()
        self._path = self._log.folder / f"{int(files[-1].stem) + 1 if files else 1:08}.bin"
        self._room = self._file_rows
        total = self._room * self._log.dtype.itemsize
        for file in reversed(files):
            total += file.stat().st_size
            if total > self._max_bytes:
                file.unlink()
                self.dropped_oldest = True
