"""Real-time Q-learning for robots: one cheap step each tick, and the expensive sweep during the reset.

Names load on first use, so that a command pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from epochq.controller.conformance import PlantConformance as PlantConformance
    from epochq.controller.errors import BadInput as BadInput
    from epochq.controller.errors import EpisodeFault as EpisodeFault
    from epochq.controller.errors import EpochqError as EpochqError
    from epochq.controller.errors import LearnerFault as LearnerFault
    from epochq.controller.errors import PlantFault as PlantFault
    from epochq.controller.errors import StorageFault as StorageFault
    from epochq.controller.learner import Learner as Learner
    from epochq.controller.observer import Episode as Episode
    from epochq.controller.plant import Plant as Plant
    from epochq.controller.plant import Sensor as Sensor
    from epochq.controller.plant import Simulation as Simulation
    from epochq.controller.plant import Spec as Spec
    from epochq.controller.plant import Step as Step
    from epochq.controller.policy import Policy as Policy
    from epochq.controller.policy import TablePolicy as TablePolicy
    from epochq.controller.settings import Settings as Settings
    from epochq.controller.tabular.table import TableLearner as TableLearner
    from epochq.controller.timing import Timing as Timing
    from epochq.drivers.errors import BadLink as BadLink
    from epochq.drivers.errors import LinkError as LinkError
    from epochq.drivers.link import Link as Link
    from epochq.experiments.comparison import Comparison as Comparison
    from epochq.experiments.comparison import compare as compare
    from epochq.session import Result as Result
    from epochq.store.folder import open_run as open_run
    from epochq.training import train as train
    from epochq.training import train_async as train_async

__version__ = "0.1.0"

_HOMES = {
    "epochq.controller.timing": ["Timing"],
    "epochq.controller.conformance": ["PlantConformance"],
    "epochq.controller.errors": [
        "BadInput",
        "EpisodeFault",
        "EpochqError",
        "LearnerFault",
        "PlantFault",
        "StorageFault",
    ],
    "epochq.controller.learner": ["Learner"],
    "epochq.controller.observer": ["Episode"],
    "epochq.controller.plant": ["Plant", "Sensor", "Simulation", "Spec", "Step"],
    "epochq.controller.policy": ["Policy", "TablePolicy"],
    "epochq.controller.settings": ["Settings"],
    "epochq.controller.tabular.table": ["TableLearner"],
    "epochq.drivers.errors": ["BadLink", "LinkError"],
    "epochq.drivers.link": ["Link"],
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
