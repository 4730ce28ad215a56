"""`epochq doctor`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from epochq.commands.options import JsonOption, LinkOption, SetOption, parse_settings
from epochq.controller.errors import BadInput, PlantFault


def doctor(
    plant: Annotated[
        str | None, typer.Argument(metavar="[PLANT]", help="A config or plant to check the device against.")
    ] = None,
    link: LinkOption = None,
    seconds: Annotated[float, typer.Option(help="How long to listen, or to time round trips.")] = 1.0,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the serial ports, listen to an unknown device, or measure a link. Moves nothing."""
    from epochq.bringup.diagnosis import Suggestion, examine, report
    from epochq.catalog import rig_for
    from epochq.config import load_config
    from epochq.plants.link_table import link_errors, link_table
    from epochq.signals import run_until_signal

    if not 0 < seconds <= 60:
        raise BadInput(f"--seconds: must be above 0 and at most 60, not {seconds:g}")
    config = load_config(plant, parse_settings(settings, link))
    task = rig_for(config).task if plant else None
    if not config.link:
        _list_ports(as_json)
        return
    with link_errors():
        found = run_until_signal(examine(link_table(config.link), task, seconds))
    text = found.table if isinstance(found, Suggestion) else report(found)
    print(json.dumps(asdict(found)) if as_json else text)
    if found.problems:
        raise PlantFault("; and ".join(found.problems))


def _list_ports(as_json: bool) -> None:
    from epochq.bringup.ports import ports

    found = ports()
    if as_json:
        print(json.dumps({"ports": [asdict(port) for port in found]}))
        return
    for port in found:
        print(f"{port.link}  {port.description}", *(f"  {note}" for note in port.notes), sep="\n")
    if not found:
        print("No serial ports. Is the board plugged in, with a cable that carries data as well as power?")
    print(
        "To listen to a device, or measure its link: epochq doctor --link serial:PORT, or mqtt://HOST:PORT[/NAME]"
    )
