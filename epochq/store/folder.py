"""A run's folder: claiming it for one process, and reading it back."""

import contextlib
import errno
import json
import logging
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from controller.errors import BadInput, StorageFault
from controller.loop import Episode
from controller.policy import Policy
from controller.ticks import tick_dtype
from epochq.store.checkpoint import Checkpoint, Damaged, check_format, read_checkpoint
from epochq.store.manifest import Manifest
from epochq.store.ticklog import TickLog

log = logging.getLogger("epochq")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.about, self.table, self.lock = path / "run.json", path / "episodes.csv", path / "lock"
        self.latest, self.previous = path / "checkpoint.npz", path / "checkpoint.previous.npz"

    def has_run(self) -> bool:
        return self.latest.exists() or self.previous.exists()

    def tick_log(self, manifest: Manifest) -> TickLog:
        return TickLog(self.path / "ticks", tick_dtype(len(manifest.readings)))

    @contextlib.contextmanager
    def claimed(self, resume: bool) -> Iterator[Self]:
        """Lock the folder. If it was made for a run that then never began, it is removed again."""
        import filelock

        with contextlib.ExitStack() as held:
            try:
                for missing in reversed([p for p in (self.path, *self.path.parents) if not p.exists()]):
                    missing.mkdir(exist_ok=True)
                    held.callback(self._remove_if_unused, missing)
                if not self.has_run():
                    self._refuse_foreign_files()
                held.enter_context(filelock.FileLock(self.lock, timeout=0, thread_local=False))
            except filelock.Timeout:
                held.pop_all()
                raise BadInput(f"{self.path} is in use by another epochq process") from None
            except OSError as error:
                kind = StorageFault if error.errno == errno.ENOSPC else BadInput
                raise kind(f"cannot keep a run in {self.path}: {error.strerror}") from error
            if self.has_run() and not resume:
                raise BadInput(f"{self.path} already holds a run; add --resume, or choose another --out")
            yield self

    def learning(self) -> Checkpoint:
        """The newest checkpoint that is whole."""
        self._check_manifest()
        # The draft is whole, and the newest, if a crash came between the two renames.
        newest = self.latest if self.latest.exists() else self.latest.with_suffix(".new")
        damage = []
        for path in filter(Path.exists, (newest, self.previous)):
            try:
                checkpoint = read_checkpoint(path)
            except Damaged as cause:
                damage.append(f"{path} is damaged ({cause})")
                continue
            if path == self.previous:
                lost = damage[0] if damage else f"{self.latest} is missing"
                log.warning(
                    "%s; using the previous checkpoint, from episode %d", lost, len(checkpoint.episodes)
                )
            return checkpoint
        if not self.has_run():
            raise BadInput(f"{self.path} holds no run")
        raise BadInput(f"{' and '.join(damage)}, and there is no other checkpoint")

    def restore(self) -> Checkpoint:
        """The checkpoint, plus any real-time episodes whose learning a crash took: those count as faults."""
        checkpoint = self.learning()
        if checkpoint.manifest.realtime:
            rows = self.tick_log(checkpoint.manifest).after(len(checkpoint.episodes))
            for number in range(len(checkpoint.episodes) + 1, int(rows["episode"].max(initial=0)) + 1):
                own = rows[rows["episode"] == number]
                lost = Episode(int(own["step"].max(initial=0)), float(own["reward"].sum()), "fault")
                checkpoint.episodes.append(lost)
        return checkpoint

    def _check_manifest(self) -> None:
        # Checkpoints carry their own copy, so only a newer format matters here.
        try:
            check_format(json.loads(self.about.read_bytes()), self.about)
        except (OSError, json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
            return

    def _refuse_foreign_files(self) -> None:
        """The first checkpoint is written before all else, so without one these files are not ours."""
        for entry in filter(Path.exists, (self.about, self.table, self.path / "ticks")):
            raise BadInput(
                f"{self.path} has no checkpoint, and its {entry.name} is in the way; choose another --out"
            )

    def _remove_if_unused(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            if not self.has_run():
                self.lock.unlink(missing_ok=True)
            folder.rmdir()


class SavedRun:
    """A run folder, opened for reading. The run may still be going."""

    def __init__(self, path: Path) -> None:
        folder = RunFolder(path)
        checkpoint = folder.restore()
        self.manifest, self.layout = checkpoint.manifest, checkpoint.layout
        self.episodes: list[Episode] = checkpoint.episodes
        self.policy: Policy = checkpoint.policy
        self.tick_log = folder.tick_log(self.manifest)

    def ticks(self) -> NDArray[Any]:
        """Every tick that the log still holds, as one structured array."""
        return np.concatenate([np.empty(0, self.tick_log.dtype), *self.tick_log.parts()])


def open_run(path: str | os.PathLike[str]) -> SavedRun:
    """Read a run folder: its `episodes`, `policy`, `ticks()` and `manifest`."""
    return SavedRun(Path(path))


def fresh_folder(plant: str) -> Path:
    """A name under runs/ that no other run has, even one started in the same second."""
    stem = re.sub(r"[^\w.-]+", "-", Path(plant).stem)[:40]
    return Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
