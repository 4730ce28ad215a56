"""Where a run starts: from nothing, from another run's learning, or where it left off.

A session asks its origin to `complete` the request, builds the plant and the learner, and then has it
`teach` the learner and `rewind` the run.
"""

import dataclasses
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from epochq.config import Config
from epochq.controller.errors import BadInput
from epochq.controller.learner import Learner
from epochq.controller.loop import Run
from epochq.store.describe import ROBOT, learner_label
from epochq.store.episodes import History
from epochq.store.folder import RunFolder
from epochq.store.manifest import Manifest
from epochq.store.settings import changes, storable, withheld_keys

log = logging.getLogger("epochq")

_FIXED = ("plant", "task", "learner")
"""A resumed run cannot change these tables."""


@dataclass(frozen=True)
class Request:
    """What the user asked for. None is what they left open."""

    config: Config
    label: str
    episodes: int | None
    seed: int | None
    realtime: bool
    frozen: bool


class Origin:
    """From nothing."""

    started_from: str | None = None

    def complete(self, request: Request) -> Request:
        if request.frozen:
            raise BadInput("--frozen needs something learned: add --from DIR")
        return request

    def keeps_to_levels(self) -> bool:
        """Whether the learning is of a few actions only, so that a black box's ranges are not to be used."""
        return False

    def teach(self, learner: Learner, manifest: Manifest) -> Manifest:
        """Refuse a learner that does not fit, or else load it. Returns the manifest to store."""
        return manifest

    def rewind(self, run: Run) -> History:
        """Put a new run where it is to start."""
        return History()


class Borrowed(Origin):
    """From another run's learning."""

    def __init__(self, path: Path) -> None:
        folder = RunFolder(path)
        self._path, self._checkpoint = folder.path, folder.checkpoint()
        self.started_from = folder.path.resolve().name

    def complete(self, request: Request) -> Request:
        old, config = self._checkpoint.manifest, request.config
        name = old.settings["learner"]["name"]
        # The folder may be a stranger's, so it does not get to name code to run.
        if ".py:" in name and "name" not in config.tables.get("learner", {}):
            raise BadInput(f"{self._path} was learned by {old.learner}: name its file with learner.name")
        config = _on_top_of(config, {"learner": old.settings["learner"]}, self._path)
        self._refuse(changes({"the learner": old.learner}, {"the learner": learner_label(config)}))
        return dataclasses.replace(request, config=config)

    def keeps_to_levels(self) -> bool:
        return not self._checkpoint.manifest.actuator_ranges

    def teach(self, learner: Learner, manifest: Manifest) -> Manifest:
        old = self._checkpoint.manifest
        misfits = list(changes(old.table, manifest.table))
        # A map is known by its checksum, and a robot's own task by its sensors and actions.
        if misfits or not (old.table["map checksum"] or ROBOT in (old.plant, manifest.plant)):
            self._refuse(changes({"the plant": old.plant}, {"the plant": manifest.plant}))
        self._refuse(misfits)
        self._checkpoint.give(learner.load if manifest.frozen else learner.adopt, self._path)
        return manifest

    def _refuse(self, differences: Iterable[str]) -> None:
        for difference in differences:
            raise BadInput(f"{self._path} holds learning that does not fit: {difference}")


class Resumed(Origin):
    """From where the run in a claimed folder left off."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._checkpoint = folder, folder.checkpoint()
        self.started_from = self._checkpoint.manifest.started_from

    def complete(self, request: Request) -> Request:
        old, config = self._checkpoint.manifest, request.config
        self._given = storable({"plant": config.plant, "task": config.task, "learner": config.learner})
        config = config.on_top_of({"learner": {"name": old.settings["learner"]["name"]}})
        seed = old.seed if request.seed is None else request.seed
        self._refuse(
            changes(
                {"the plant": old.plant, "the learner": old.learner, "the seed": old.seed},
                {"the plant": request.label, "the learner": learner_label(config), "the seed": seed},
            )
        )
        if old.linked and not config.link.get("url"):
            raise BadInput(f"{self._folder.path} ran on a robot: give its --link again")
        if config.link and not old.linked:
            self._refuse(["it was simulated"], "; --from starts a run on the robot from its learning")
        # Telemetry can let others start motion, so it is on only when it is asked for.
        stored = {name: table for name, table in old.settings.items() if name != "telemetry"}
        config = _on_top_of(config, stored, self._folder.path)
        # The stored task is whole, with its preset already applied.
        task = {key: value for key, value in config.task.items() if key != "preset"}
        return Request(
            Config(config.tables | {"task": task}, config.folder),
            request.label,
            old.episodes if request.episodes is None else request.episodes,
            seed,
            request.realtime or old.realtime,
            request.frozen or old.frozen,
        )

    def keeps_to_levels(self) -> bool:
        return not self._checkpoint.manifest.actuator_ranges

    def teach(self, learner: Learner, manifest: Manifest) -> Manifest:
        old = self._checkpoint.manifest
        self._refuse(changes(old.table, manifest.table))
        for table in _FIXED:
            now = {key: manifest.settings[table].get(key, value) for key, value in self._given[table].items()}
            advice = "; --from starts a new run from its learning"
            self._refuse(changes(old.settings[table], now, f"{table}."), advice)
        for table in ("loop", "log"):
            for change in changes(old.settings[table], manifest.settings[table], f"{table}."):
                log.info("%s", change)
        self._checkpoint.give(learner.load, self._folder.path)
        settings = manifest.settings | {"task": old.settings["task"]}
        # A run that learns can be tried out frozen, and then go on learning.
        return manifest.model_copy(update={"frozen": old.frozen, "settings": settings})

    def rewind(self, run: Run) -> History:
        checkpoint, folder = self._checkpoint, self._folder
        run.episodes += folder.episodes(checkpoint) + folder.cut_short(checkpoint)
        run.context.episodes = len(run.episodes)
        run.context.ticks = sum(episode.steps for episode in run.episodes)
        run.context.rng.bit_generator.state = checkpoint.random_state
        log.info("resuming %s after episode %d", folder.path, len(run.episodes))
        return checkpoint.history

    def _refuse(self, differences: Iterable[str], advice: str = "") -> None:
        for difference in differences:
            raise BadInput(f"{self._folder.path} cannot be resumed: {difference}{advice}")


def _on_top_of(config: Config, stored: dict[str, dict[str, object]], folder: Path) -> Config:
    config = config.on_top_of(stored)
    for key in withheld_keys(config.tables):
        raise BadInput(f"{key}: is not stored in {folder}, being a secret or a Python object; give it again")
    return config
