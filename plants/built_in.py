"""The plants that have a name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from epochq.controller.errors import BadInput
from epochq.controller.settings import Settings
from epochq.plants import maps
from epochq.plants.grid import ChangingGrid, ChangingGridOptions, Grid, GridOptions
from epochq.registry import Registry

PLANTS = Registry(
    "epochq.plants",
    {
        "maze": f"{__name__}:MAZE",
        "blocking": f"{__name__}:BLOCKING",
        "shortcut": f"{__name__}:SHORTCUT",
        "cartpole": "epochq.plants.physics.cartpole:CartPole",
        "ballbeam": "epochq.plants.physics.ballbeam:BallBeam",
        "rover": "epochq.plants.physics.rover:Rover",
        "swingup": "epochq.plants.physics.swingup:SwingUp",
        "rotary": "epochq.plants.physics.rotary:Rotary",
        "servo": "epochq.plants.physics.servo:Servo",
        "tank": "epochq.plants.physics.tank:Tank",
    },
    BadInput,
)
"""Each is a `Recipe`, a subclass of `Physics`, or a user's callable that takes `plant.*` as keywords."""


class Recipe(NamedTuple):
    options: type[Settings]
    make: Callable[[Any], Any]
    """From those options to a plant, which keeps them, with their defaults worked out, as `options`."""


MAZE = Recipe(GridOptions, partial(Grid, maps.MAZE))
BLOCKING = Recipe(ChangingGridOptions, partial(ChangingGrid, *maps.CHANGING["blocking"]))
SHORTCUT = Recipe(ChangingGridOptions, partial(ChangingGrid, *maps.CHANGING["shortcut"]))
