"""From names in a config to plants and learners."""

import contextlib
import dataclasses
import inspect
import pkgutil
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from epochq.config import Config
from epochq.controller.errors import BadInput, EpochqError
from epochq.controller.learner import Learner
from epochq.controller.plant import Plant, Spec
from epochq.controller.settings import parse, suggest
from epochq.extras import need
from epochq.plants import continuous, maps
from epochq.plants.grid import ChangingGrid, ChangingGridOptions, Grid, GridOptions
from epochq.plants.loading import load_object, read_text
from epochq.plants.map_files import parse_map
from epochq.plants.simulated import SimulatedPlant
from epochq.registry import Registry

_MAX_MAP_BYTES = 16_000_000

LEARNERS = Registry(
    "epochq.learners",
    {
        "epoch": "epochq.controller.tabular.epoch:EpochLearner",
        "paper": "epochq.controller.tabular.paper:PaperLearner",
        "q": "epochq.controller.baselines.one_step:QLearner",
        "sarsa": "epochq.controller.baselines.one_step:SarsaLearner",
        "q-lambda": "epochq.controller.baselines.traces:QLambdaLearner",
        "sarsa-lambda": "epochq.controller.baselines.traces:SarsaLambdaLearner",
        "dyna-q": "epochq.controller.baselines.dyna:DynaLearner",
        "prioritized-sweeping": "epochq.controller.baselines.prioritized:PrioritizedLearner",
        "actor-critic": "epochq.controller.baselines.actor_critic:ActorCriticLearner",
    },
    BadInput,
)
_EPOCH_FOR_SENSORS = "epochq.controller.fitted:FittedLearner"


def rig_for(config: Config) -> continuous.Rig:
    """The task, and the physics if it has any, of a continuous plant."""
    name = config.name and config.name.lower()
    if name not in (None, *continuous.NAMES):
        raise BadInput(
            f"{config.name}: a link needs a task: one of {', '.join(continuous.NAMES)}, "
            "or a config with a [task] table"
        )
    return continuous.load_rig(
        name, config.plant, config.task, folder=config.folder, rate_hz=config.loop.rate_hz
    )


def make_plant(config: Config, given: object = None) -> Plant:
    """The plant that the config names, or `given` (a Plant or a Gymnasium environment) with its settings."""
    name = config.name
    if given is None and config.link:
        from epochq.plants.robot import Robot

        return Robot(rig_for(config).task, config.link)
    if given is None and name is None:
        if config.task:
            return SimulatedPlant(rig_for(config))
        raise BadInput("plant.name: missing; name a plant to simulate, or give a link to a robot with --link")
    if name and name.lower() in continuous.NAMES:
        return SimulatedPlant(rig_for(config))
    if config.task or config.link:
        raise BadInput(
            f"{'task' if config.task else 'link'}: not used by {name or 'a plant given as an object'}"
        )
    if name is None:
        return _adapted(given, config)
    if name.lower().startswith("gym:"):
        need("gym")
        from epochq.plants.gym import GymOptions, GymPlant

        return GymPlant.make(name[4:], parse(GymOptions, config.plant, "plant"), config.loop.max_steps)
    if name.lower() == "maze":
        return Grid(maps.MAZE, parse(GridOptions, config.plant, "plant"))
    if name.lower() in maps.CHANGING:
        return ChangingGrid(*maps.CHANGING[name.lower()], parse(ChangingGridOptions, config.plant, "plant"))
    if factory := _users_own(name, "epochq.plants", config.folder):
        return _built(factory, name, config)
    path = config.folder / Path(name).expanduser()
    if path.suffix == ".py":
        raise BadInput(f"{name}: name the class too, as {name}:Class")
    if path.suffix or len(Path(name).parts) > 1 or path.is_file():
        options = parse(GridOptions, config.plant, "plant")
        return Grid(parse_map(read_text(path, _MAX_MAP_BYTES), name, options.start, options.goal), options)
    known = ["maze", *maps.CHANGING, *continuous.NAMES, *entry_points(group="epochq.plants").names]
    raise BadInput(f"{name}: no such plant or file; {suggest(name, known)}")


def learner_class(config: Config, spec: Spec) -> type[Learner]:
    name = config.learner_name
    if name.lower() == "epoch" and spec.sensors:
        found = pkgutil.resolve_name(_EPOCH_FOR_SENSORS)
    elif not (found := load_object(name, config.folder) if ".py:" in name else LEARNERS.find(name)):
        raise BadInput(f"learner.name: no learner is called {name}; {suggest(name, LEARNERS.names())}")
    if not (isinstance(found, type) and issubclass(found, Learner)) or inspect.isabstract(found):
        raise BadInput(f"learner.name: {name} is not a complete subclass of epochq.Learner")
    return found


def make_learner(config: Config, spec: Spec, seed: int) -> Learner:
    """The configured learner, compiled, for a plant with `spec` under the config's loop settings."""
    spec = dataclasses.replace(
        spec, rate_hz=config.loop.rate_hz or spec.rate_hz, max_steps=config.loop.max_steps or spec.max_steps
    )
    kind = learner_class(config, spec)
    try:
        options = parse(kind.Options, config.learner, "learner")
    except BadInput as error:
        unused = f"not a setting of the {config.learner_name} learner"
        raise BadInput(str(error).replace("unknown key", unused)) from None
    with _blaming(config.learner_name, EpochqError):
        return kind(spec, options, seed)


def _users_own(name: str, group: str, folder: Path) -> Any:
    if ".py:" in name:
        return load_object(name, folder)
    for entry in entry_points(group=group, name=name):
        try:
            return entry.load()
        except Exception as error:
            raise BadInput(f"{name}: cannot load {entry.value}: {error}") from error
    return None


def _built(factory: Any, name: str, config: Config) -> Plant:
    """A user's plant takes its `plant.*` settings as keyword arguments."""
    with _blaming(name, BadInput):
        parameters = inspect.signature(factory).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for key in config.plant.keys() - parameters.keys():
                raise BadInput(f"plant.{key}: unknown key; {suggest(key, parameters)}")
        made = factory(**config.plant)
    return _adapted(made, Config({}, config.folder))


@contextlib.contextmanager
def _blaming(name: str, kind: type[EpochqError]) -> Iterator[None]:
    """Whatever a constructor raises becomes one line."""
    try:
        yield
    except EpochqError:
        raise
    except Exception as error:
        raise kind(f"{name}: {type(error).__name__}: {error}") from error


def _adapted(thing: Any, config: Config) -> Plant:
    if isinstance(thing, Plant):
        if not isinstance(getattr(thing, "spec", None), Spec):
            raise BadInput(f"{type(thing).__name__} has no spec; set spec = epochq.Spec(...)")
        for key in config.plant:
            raise BadInput(f"plant.{key}: a plant given as an object takes no settings")
        return thing
    if not (hasattr(thing, "observation_space") and hasattr(thing, "unwrapped")):
        raise BadInput(
            f"a plant must be a name, an epochq.Plant or a gymnasium.Env, not {type(thing).__name__}"
        )
    from epochq.plants.gym import GymOptions, GymPlant

    return GymPlant(thing, parse(GymOptions, config.plant, "plant"))
