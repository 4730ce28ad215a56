"""Writing a file whole or not at all, even if the power fails."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple


@contextlib.contextmanager
def drafting(draft: Path) -> Iterator[IO[bytes]]:
    """A new file that is on the disk afterwards, or else is removed."""
    try:
        with draft.open("w+b") as file:
            yield file
            sync(file)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


@contextlib.contextmanager
def replacing(path: Path, draft: Path) -> Iterator[IO[bytes]]:
    """Write to `draft`, which then becomes `path`."""
    with drafting(draft) as file:
        yield file
    try:
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def unless_held() -> contextlib.suppress:
    """On Windows, a file that a reader has open can be neither renamed, renamed over nor deleted."""
    return contextlib.suppress(PermissionError)


class Identity(NamedTuple):
    inode: int
    modified_ns: int


def identity(path: Path) -> Identity | None:
    """Tells a file from another that later takes its name. None if there is no such file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Identity(status.st_ino, status.st_mtime_ns)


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
