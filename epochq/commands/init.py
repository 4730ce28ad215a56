"""`epochq init`."""

from pathlib import Path
from typing import Annotated

import typer

from epochq.controller.errors import BadInput


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write.")] = Path(),
    plant: Annotated[
        str | None,
        typer.Option(
            "--plant",
            metavar="PLANT",
            help="A built-in plant such as cartpole; or your .toml config, to get only its firmware.  "
            "[default: the plant that DIR is named after, or cartpole]",
        ),
    ] = None,
    sensors: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="The sensors of a rig of your own.")
    ] = None,
    actuators: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Its actuators.  [default: motor]")
    ] = None,
) -> None:
    """Write a commented config and the matching firmware. Never overwrites a file."""
    import shlex

    from epochq.bringup import scaffold
    from epochq.catalog import rig_for
    from epochq.config import load_config
    from epochq.plants.continuous import NAMES

    config = str(folder / scaffold.CONFIG)
    if sensors or actuators:
        if plant or not sensors:
            raise BadInput("for a rig of your own, give --sensors and perhaps --actuators, and no --plant")
        task = scaffold.own_task(_names(sensors), _names(actuators or ["motor"]))
        texts = scaffold.config_for(task, None)
    else:
        plant = plant or (folder.name if folder.name in NAMES else "cartpole")
        task = rig_for(load_config(plant)).task
        if plant.lower() in NAMES:
            texts = scaffold.config_for(task, plant.lower())
        else:
            texts, config = {}, plant
    texts |= scaffold.firmware_for(task)
    scaffold.write_new(folder, texts)
    for name in texts:
        print("wrote", folder / name)
    config = shlex.quote(config)
    print(
        f"\nSet the limits in {config}. Fill in rig.ino or rig.py, and put it on the board. Then:\n"
        "  epochq doctor\n"
        f"  epochq doctor {config} --link serial:PORT\n"
        f"  epochq jog {config} --link serial:PORT\n"
        f"  epochq run {config} --link serial:PORT"
    )


def _names(lists: list[str]) -> list[str]:
    return ",".join(lists).replace(",", " ").split()
