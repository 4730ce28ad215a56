"""Files that are made from a run, such as plots and exports."""

import contextlib
import errno
import os
import signal
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from epochq.controller.errors import BadInput, StorageFault
from epochq.store.files import replacing
from epochq.store.folder import RunFolder


def extension_of(path: Path, known: Collection[str]) -> str:
    if path.suffix.lower() not in known:
        raise BadInput(f"{path}: the name must end in one of {', '.join(known)}")
    return path.suffix.lower()


@contextlib.contextmanager
def output_file(path: Path, source: RunFolder) -> Iterator[IO[bytes]]:
    """Written whole or not at all, and never over a file of this run or another."""
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        target = Path(os.path.realpath(path.expanduser()))
        folder = RunFolder(target.parent)
        if source.owns(target) or (folder.has_run() and folder.owns(target)):
            raise BadInput(f"{path} is part of a run; choose another name")
        if target.exists() and not target.is_file():
            raise BadInput(f"{path} exists and is not a file")
        with replacing(target, target.with_name(f".epochq-{os.urandom(4).hex()}.part")) as file:
            yield file
    except OSError as error:
        kind = StorageFault if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else BadInput
        raise kind(f"cannot write {path}: {error.strerror}") from error
    finally:
        signal.signal(signal.SIGTERM, usual)
