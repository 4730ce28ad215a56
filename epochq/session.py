"""Puts a run together from what the user asked for, and runs it."""

import asyncio
import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import Field

from epochq import eventloop
from epochq.catalog import make_learner, make_plant
from epochq.config import load_config
from epochq.controller.clock import Timing
from epochq.controller.errors import BadInput, Stopped
from epochq.controller.jit import announcing_compilation
from epochq.controller.loop import Episode, Run
from epochq.controller.plant import Simulation
from epochq.controller.policy import Policy
from epochq.controller.settings import Settings, parse
from epochq.signals import stopping_on_signals
from epochq.store.describe import describe, plant_label
from epochq.store.folder import RunFolder
from epochq.store.origin import Borrowed, Origin, Request, Resumed
from epochq.store.recorder import Recorder

PathLike = str | os.PathLike[str]

_DEFAULT_EPISODES = 50


class _Counts(Settings):
    episodes: int | None = Field(ge=0, lt=2**32)
    seed: int | None = Field(ge=0, lt=2**63)


class Result:
    """What a run did, from its first episode on, and what it learned."""

    def __init__(self, run: Run, out: Path | None) -> None:
        self.episodes: list[Episode] = run.episodes
        self.timing: Timing = run.timing()
        self.health = {**run.plant.health, **run.learner.health}
        self.out = out
        self._run = run

    @functools.cached_property
    def policy(self) -> Policy:
        """Call it with an observation for the best known action, with no exploration."""
        spec = self._run.spec
        commands = spec.action_values if spec.actuator_ranges else ()
        return self._run.learner.policy().adapted(commands, self._run.plant.native)

    def as_json(self) -> dict[str, Any]:
        return {
            "episodes": [
                {"steps": e.steps, "reward": e.reward, "outcome": e.outcome, "sweep_s": e.sweep_s}
                for e in self.episodes
            ],
            "timing": dataclasses.asdict(self.timing),
            "health": self.health,
            "out": self.out and str(self.out),
        }

    def __repr__(self) -> str:
        return f"<epochq.Result: {len(self.episodes)} episodes, {self.timing.ticks} ticks>"


class Session:
    """Construction checks all input and compiles the learner. Nothing moves until it is run."""

    def __init__(
        self,
        plant: object,
        *,
        episodes: int | None = None,
        seed: int | None = None,
        realtime: bool = False,
        settings: Mapping[str, object] | None = None,
        link: str | None = None,
        out: PathLike | None = None,
        resume: bool = False,
        start_from: PathLike | None = None,
        frozen: bool = False,
        watch: bool = False,
    ) -> None:
        counts = parse(_Counts, {"episodes": episodes, "seed": seed})
        if resume and out is None:
            raise BadInput("--resume needs --out, the folder of the run to continue")
        name, given = (os.fspath(plant), None) if isinstance(plant, str | os.PathLike) else (None, plant)
        config = load_config(name, {**(settings or {}), **({"link.url": link} if link else {})})
        self.label = plant_label(config, given)
        self.out = None if out is None else Path(out).expanduser()
        request = Request(config, self.label, counts.episodes, counts.seed, realtime, frozen)
        if name and config.name is None:
            # A rig of the user's own goes by its config: heater.toml, or heater/rig.toml.
            path = Path(name).resolve()
            self.label = path.parent.name if path.stem == "rig" else path.stem
        with contextlib.ExitStack() as held:
            folder = held.enter_context(RunFolder(self.out).claimed(resume)) if self.out else None
            origin = _origin(folder, start_from)
            self._assemble(origin.complete(request), given, origin, folder)
            if config.telemetry or watch:
                from epochq.telemetry import telemetry_observer

                names = {"plant_name": self.label, "learner_name": self._learner_name}
                self.run.observers.append(telemetry_observer(config.telemetry, watch=watch, **names))
            self._held = held.pop_all()

    def _assemble(self, request: Request, given: object, origin: Origin, folder: RunFolder | None) -> None:
        config = request.config
        self.episodes = _DEFAULT_EPISODES if request.episodes is None else request.episodes
        self._learner_name = config.learner_name
        plant = make_plant(config, given)
        realtime = request.realtime or not isinstance(plant, Simulation)  # hardware is never run flat out
        spec = plant.spec
        if origin.keeps_to_levels() and not spec.judge:
            spec = dataclasses.replace(spec, actuator_ranges=())
        with announcing_compilation():
            learner = make_learner(config, spec, request.seed or 0)
        facts = {"episodes": self.episodes, "realtime": realtime, "frozen": request.frozen}
        manifest = describe(config, request.label, plant, learner, started_from=origin.started_from, **facts)
        manifest = origin.teach(learner, manifest)
        self.run = Run(
            plant,
            learner.frozen() if request.frozen else learner,
            realtime=realtime,
            min_reset_s=config.loop.min_reset_s,
            hang_s=config.loop.hang_s,
        )
        history = origin.rewind(self.run)
        if folder:
            self.run.observers.append(Recorder(folder, manifest, history, config.log.max_mb))

    def result(self) -> Result:
        return Result(self.run, self.out)

    async def execute(self) -> None:
        with self._held, stopping_on_signals(self.run.abort):
            await self.run.until(self.episodes)

    def execute_blocking(self) -> None:
        with stopping_on_signals(self.run.abort):
            if not _inside_event_loop():
                return self._execute_on_a_new_loop()
            # A notebook's own loop is busy with this very call, so the run gets a thread.
            with ThreadPoolExecutor(1, "epochq-loop") as pool:
                try:
                    return pool.submit(self._execute_on_a_new_loop).result()
                finally:
                    self.run.abort(Stopped("interrupted"))

    def _execute_on_a_new_loop(self) -> None:
        eventloop.run(self.execute())


def _origin(folder: RunFolder | None, start_from: PathLike | None) -> Origin:
    """A run that has begun is past its `--from`, so one command both starts and resumes it."""
    if folder and folder.has_run():
        return Resumed(folder)
    return Origin() if start_from is None else Borrowed(Path(start_from))


def _inside_event_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
