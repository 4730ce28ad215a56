"""Writing a file whole or not at all, even if the power fails."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(path: Path, draft: Path, keep_as: Path | None = None) -> Iterator[IO[bytes]]:
    """Write to `draft`, which then becomes `path`. The old file becomes `keep_as`."""
    try:
        with draft.open("w+b") as file:
            yield file
            sync(file)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
    if keep_as and path.exists():
        path.replace(keep_as)
    draft.replace(path)
    sync_folder(path.parent)


def sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Make new names last. Windows and some network file systems have no way to ask for that."""
    with contextlib.suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def writing_from(path: Path, offset: int) -> Iterator[IO[bytes]]:
    """Replace the end of a file, from `offset` on."""
    path.touch()
    with path.open("r+b") as file:
        file.seek(offset)
        yield file
        file.truncate()
