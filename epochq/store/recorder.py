"""Writes a run to its folder as it goes. Nothing here is called from a real-time tick."""

import logging
import shutil
import threading
from time import perf_counter

import numpy as np

from controller.errors import StorageFault
from controller.loop import Episode, Observer, Run
from epochq.store.checkpoint import EPISODE, write_checkpoint, write_durably
from epochq.store.folder import RunFolder
from epochq.store.manifest import Manifest
from epochq.store.ticklog import TickWriter

log = logging.getLogger("epochq")

_FLUSH_S = 0.4
_VIRTUAL_CHECKPOINT_S = 0.8
_VIRTUAL_FLUSH_ROWS = 8192
_SPARE_BYTES = 8_000_000


class Recorder(Observer):
    """Under the real clock every episode is on disk before the next reset starts."""

    def __init__(self, folder: RunFolder, manifest: Manifest, max_mb: float) -> None:
        self._folder, self._manifest = folder, manifest
        self._log = folder.tick_log(manifest)
        self._writer = TickWriter(self._log, max_mb * 1e6) if max_mb else None
        self._episodes = np.empty(0, EPISODE)
        self._listed = self._position = self._checkpoint_bytes = 0
        self._due = 0.0
        self._flushing = threading.Lock()
        self._over = threading.Event()
        self._trouble = self._said = ""

    def started(self, run: Run) -> None:
        self._new = not self._folder.has_run()
        self._ring = run.tick_ring() if self._writer else None
        self._save(run, opening=True)
        if run.clock and self._ring:
            threading.Thread(target=self._flush_regularly, name="epochq-log", daemon=True).start()

    def episode_ended(self, run: Run) -> None:
        if run.clock or perf_counter() > self._due:
            self._save(run)

    def paused(self, run: Run) -> None:
        if self._ring and self._ring.count - self._position > _VIRTUAL_FLUSH_ROWS:
            self._flush(sync=False)

    def finished(self, run: Run, error: BaseException | None) -> None:
        self._over.set()
        if self._new and not run.episodes and error:
            # Nothing happened, so the same command can be tried again.
            shutil.rmtree(self._log.folder, ignore_errors=True)
            for file in (self._folder.table, self._folder.about, self._folder.previous, self._folder.latest):
                file.unlink(missing_ok=True)
        elif run.resumable and not isinstance(error, StorageFault):
            self._save(run, closing=True)

    def _save(self, run: Run, opening: bool = False, closing: bool = False) -> None:
        began, folder = perf_counter(), self._folder
        self._flush(sync=False)
        if self._trouble != self._said:
            log.warning("%s", self._trouble)
            self._said = self._trouble
        # The newest episode's sweep_s is not final, so its row is made again each time.
        final = max(len(self._episodes) - 1, 0)
        fresh = np.array([_fields(episode) for episode in run.episodes[final:]], EPISODE)
        self._episodes = np.concatenate([self._episodes[:final], fresh])
        try:
            if self._new or not opening:
                write_durably(
                    folder.latest,
                    lambda file: write_checkpoint(file, self._manifest, run, self._episodes),
                    keep_as=folder.previous,
                )
                self._checkpoint_bytes = folder.latest.stat().st_size
            if opening:
                self._log.cut_after(len(run.episodes))
                about = self._manifest.model_dump_json(indent=2).encode()
                write_durably(folder.about, lambda file: file.write(about))
            self._list_episodes(run.episodes if closing else run.episodes[:-1], opening)
        except OSError as error:
            raise StorageFault(
                f"cannot save the run in {folder.path}: {error.strerror}; mend that, then go on with --resume"
            ) from error
        # A huge table is saved less often, rather than have saving take most of the time.
        self._due = perf_counter() + max(_VIRTUAL_CHECKPOINT_S, 4 * (perf_counter() - began))

    def _list_episodes(self, episodes: list[Episode], afresh: bool) -> None:
        with self._folder.table.open("w" if afresh else "a") as table:
            table.write("episode,steps,reward,outcome,sweep_s\n" * afresh)
            table.writelines(
                f"{number},{e.steps},{e.reward},{e.outcome},{e.sweep_s:.6f}\n"
                for number, e in enumerate(episodes[self._listed :], self._listed + 1)
            )
        self._listed = len(episodes)

    def _flush_regularly(self) -> None:
        while not self._over.wait(_FLUSH_S):
            self._flush(sync=True)

    def _flush(self, sync: bool) -> None:
        if not (self._ring and self._writer):
            return
        with self._flushing:
            start = self._position
            rows, self._position = self._ring.since(start)
            try:
                # Learning matters more than ticks: they never take the room of the next checkpoint.
                if shutil.disk_usage(self._folder.path).free < _SPARE_BYTES + 2 * self._checkpoint_bytes:
                    self._trouble = "the disk is nearly full: ticks are not being logged"
                    return
                self._writer.append(rows, sync)
            except OSError as error:
                self._trouble = f"ticks are not being logged: {error.strerror}"
            if len(rows) < self._position - start:
                self._trouble = "the disk is too slow: some ticks were not logged"
            elif self._writer.dropped_oldest and not self._trouble:
                self._trouble = "the tick log has reached log.max_mb: its oldest ticks are being deleted"


def _fields(episode: Episode) -> tuple[int, float, str, float]:
    return episode.steps, episode.reward, episode.outcome, episode.sweep_s
