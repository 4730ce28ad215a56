"""The checkpoint: one .npz file with everything that a run needs to go on."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from controller.errors import BadInput
from controller.learner import Arrays
from controller.loop import Episode, Run
from controller.policy import Policy
from epochq.store.manifest import FORMAT, Manifest

EPISODE = np.dtype([("steps", "<i8"), ("reward", "<f8"), ("outcome", "S10"), ("sweep_s", "<f8")])


class Damaged(Exception):
    """The file is not whole."""


@dataclass
class Checkpoint:
    path: Path
    manifest: Manifest
    episodes: list[Episode]
    policy: Policy
    layout: tuple[str, ...]
    random_state: dict[str, Any]
    learner: Arrays

    def refuse_unless_it_fits(self, new: Manifest) -> None:
        self._refuse(self.manifest.misfits(new), "holds learning that does not fit", "")

    def refuse_unless_continued_by(self, new: Manifest) -> None:
        self.refuse_unless_it_fits(new)
        self._refuse(
            self.manifest.breaks(new), "cannot be resumed", "; --from starts a new run from its learning"
        )

    def give(self, take: Callable[[Mapping[str, NDArray[Any]]], None]) -> None:
        """Pass the learner's arrays to its `load` or `adopt`."""
        try:
            take(self.learner)
        except (KeyError, ValueError) as error:
            raise BadInput(f"{self.path}: does not fit this learner: {error}") from error

    def rewind(self, run: Run) -> None:
        """Put a new run where this one was."""
        run.episodes += self.episodes
        run.context.episodes = len(self.episodes)
        run.context.ticks = sum(episode.steps for episode in self.episodes)
        run.context.rng.bit_generator.state = self.random_state

    def _refuse(self, differences: Iterator[str], verdict: str, advice: str) -> None:
        for difference in differences:
            raise BadInput(f"{self.path.parent} {verdict}: {difference}{advice}")


def write_checkpoint(file: IO[bytes], manifest: Manifest, run: Run, episodes: NDArray[Any]) -> None:
    policy = run.learner.policy()
    arrays = {f"learner.{name}": array for name, array in run.learner.save().items()}
    arrays |= {"episodes": episodes, "policy.actions": policy.actions, "policy.values": policy.values}
    about = {
        "manifest": manifest.model_dump(),
        "arrays": list(arrays),
        "edges": policy.edges,
        "layout": run.spec.layout,
        "random_state": run.context.rng.bit_generator.state,
    }
    np.savez(file, allow_pickle=False, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with path.open("rb") as file:
            if zipfile.ZipFile(file).testzip():
                raise Damaged("its checksum is wrong")
            file.seek(0)
            archive = np.load(file)
            about = json.loads(archive["about"].tobytes())
            check_format(about["manifest"], path)
            arrays = {name: archive[name] for name in about["arrays"]}
        return Checkpoint(
            path,
            Manifest.model_validate(about["manifest"]),
            [Episode(n, reward, end.decode(), s) for n, reward, end, s in arrays["episodes"].tolist()],
            Policy(arrays["policy.actions"], arrays["policy.values"], tuple(map(tuple, about["edges"]))),
            tuple(about["layout"]),
            about["random_state"],
            {name.removeprefix("learner."): a for name, a in arrays.items() if name.startswith("learner.")},
        )
    except (BadInput, Damaged, MemoryError):
        raise
    except PermissionError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except Exception as error:  # a flipped bit in a zip header can raise nearly anything
        raise Damaged(str(error)) from error


def check_format(manifest: Mapping[str, Any], path: Path) -> None:
    if manifest["format"] > FORMAT:
        raise BadInput(
            f"{path}: has format {manifest['format']}, newer than this epochq's {FORMAT}; upgrade epochq"
        )


def write_durably(path: Path, write: Callable[[IO[bytes]], object], keep_as: Path | None = None) -> None:
    """Replace `path` whole or not at all, even if the power fails. The old file becomes `keep_as`."""
    draft = path.with_suffix(".new")
    try:
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if keep_as and path.exists():
        path.replace(keep_as)
    draft.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
