"""Real-time Q-learning for robots: one cheap step each tick, and the expensive sweep during the reset.

Names load on first use, so that a command pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from controller.clock import Timing as Timing
    from controller.conformance import PlantConformance as PlantConformance
    from controller.errors import BadInput as BadInput
    from controller.errors import EpisodeFault as EpisodeFault
    from controller.errors import EpochqError as EpochqError
    from controller.errors import PlantFault as PlantFault
    from controller.errors import StorageFault as StorageFault
    from controller.learner import Learner as Learner
    from controller.loop import Episode as Episode
    from controller.plant import Plant as Plant
    from controller.plant import Sensor as Sensor
    from controller.plant import Simulation as Simulation
    from controller.plant import Spec as Spec
    from controller.plant import Step as Step
    from controller.policy import Policy as Policy
    from controller.settings import Settings as Settings
    from controller.tabular.table import TableLearner as TableLearner
    from epochq.experiments.comparison import Comparison as Comparison
    from epochq.experiments.comparison import compare as compare
    from epochq.session import Result as Result
    from epochq.store.folder import open_run as open_run
    from epochq.training import train as train
    from epochq.training import train_async as train_async

__version__ = "0.1.0"

_HOMES = {
    "controller.clock": ["Timing"],
    "controller.conformance": ["PlantConformance"],
    "controller.errors": ["BadInput", "EpisodeFault", "EpochqError", "PlantFault", "StorageFault"],
    "controller.learner": ["Learner"],
    "controller.loop": ["Episode"],
    "controller.plant": ["Plant", "Sensor", "Simulation", "Spec", "Step"],
    "controller.policy": ["Policy"],
    "controller.settings": ["Settings"],
    "controller.tabular.table": ["TableLearner"],
    "epochq.experiments.comparison": ["Comparison", "compare"],
    "epochq.session": ["Result"],
    "epochq.store.folder": ["open_run"],
    "epochq.training": ["train", "train_async"],
}

if not TYPE_CHECKING:
    __all__ = [name for names in _HOMES.values() for name in names]

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(module), name)
                return globals()[name]
        raise AttributeError(f"module 'epochq' has no attribute {name!r}")

    def __dir__():
        return __all__
