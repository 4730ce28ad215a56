"""An experiment's folder, and the file of finished trials in it that a resume starts from."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from epochq.controller.errors import BadInput, StorageFault
from epochq.experiments.trial import Record

Keep = Callable[[str, Record], None]

_JOURNAL = "trials.jsonl"


@contextlib.contextmanager
def open_journal(folder: Path | None, resume: bool) -> Iterator[tuple[dict[str, Record], Keep]]:
    """The records so far by key, and the function that adds one. Without a folder nothing is kept."""
    if folder is None:
        if resume:
            raise BadInput("--resume needs --out, the folder of the experiment to continue")
        yield {}, lambda key, record: None
        return
    path = folder / _JOURNAL
    with contextlib.ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                for entry in (*folder.glob("*.csv"), *folder.glob("*.png")):
                    raise BadInput(f"{folder} holds other results ({entry.name}); choose another --out")
            held.enter_context(filelock.FileLock(folder / "lock", timeout=0))
            text = path.read_bytes() if path.exists() else b""
            if text and not resume:
                raise BadInput(f"{folder} already holds trials; add --resume, or choose another --out")
            file = held.enter_context(path.open("ab", buffering=0))
        except filelock.Timeout:
            raise BadInput(f"{folder} is in use by another epochq process") from None
        except OSError as error:
            raise BadInput(f"cannot keep results in {folder}: {error.strerror}") from error

        def keep(key: str, record: Record) -> None:
            # The newline comes first, so that a line torn by a crash does not take this one with it.
            with saving(path):
                file.write(b"\n" + json.dumps({"key": key, **vars(record)}).encode())

        yield dict(_records(text)), keep


@contextlib.contextmanager
def saving(path: Path) -> Iterator[Path]:
    try:
        yield path
    except OSError as error:
        raise StorageFault(f"cannot write {path}: {error.strerror}") from error


def _records(text: bytes) -> Iterator[tuple[str, Record]]:
    for line in text.splitlines():
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):  # that trial runs again
            fields = json.loads(line)
            yield fields.pop("key"), Record(**fields)
