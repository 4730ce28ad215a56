"""`epochq emulate`: a simulated device on a real link."""

import json
import logging
import time
from typing import Annotated

import typer

from epochq.commands.options import JsonOption, LinkOption, SetOption, parse_settings
from epochq.controller.errors import BadInput


def emulate(
    plant: Annotated[
        str,
        typer.Argument(
            metavar="PLANT",
            help="cartpole, ballbeam, rover, swingup, rotary, servo, tank, or a .toml config with physics.",
        ),
    ],
    link: LinkOption = None,
    latency_ms: Annotated[float, typer.Option(help="Delay each frame, each way, by this much.")] = 0.0,
    jitter_ms: Annotated[float, typer.Option(help="Delay each frame by up to this much more.")] = 0.0,
    loss: Annotated[float, typer.Option(help="The share of frames to lose, from 0 to 1.")] = 0.0,
    corrupt: Annotated[float, typer.Option(help="The share of frames to damage.")] = 0.0,
    repeat: Annotated[float, typer.Option(help="The share of frames to send twice.")] = 0.0,
    reorder: Annotated[float, typer.Option(help="The share of frames to send after the next one.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the start states, noise and faults.")] = 0,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Be a simulated device on a real link. serial:PATH makes a pty, and driver:FILE.py writes a driver."""
    from epochq.catalog import rig_for
    from epochq.config import load_config
    from epochq.drivers.faults import Faults
    from epochq.drivers.links import make_link
    from epochq.plants.emulator import Emulator
    from epochq.plants.link_table import link_errors, link_table
    from epochq.plants.plain_emulator import EMULATORS
    from epochq.signals import run_until_signal

    delays = {"latency-ms": latency_ms, "jitter-ms": jitter_ms}
    shares = {"loss": loss, "corrupt": corrupt, "repeat": repeat, "reorder": reorder}
    for name, value in (delays | shares).items():
        if not 0 <= value <= (most := 1 if name in shares else 10_000):
            raise BadInput(f"--{name}: must be from 0 to {most}, not {value:g}")
    faults = Faults(latency_ms / 1000, jitter_ms / 1000, **shares)
    config = load_config(plant, parse_settings(settings, link or None))
    table, rig = link_table(config.link), rig_for(config)

    def changed(event: str) -> None:
        if as_json:
            print(json.dumps({"event": event, "time": time.time()}), flush=True)
        else:
            logging.getLogger("epochq").info("%s", f"ready on {table.url}" if event == "ready" else event)

    with link_errors():
        if table.bridged:
            orders = table.orders(rig.task)
            serve = EMULATORS[orders.protocol](rig, orders, changed, faults, seed).serve
        else:
            end = make_link(table.url, table.baud, as_device=True)
            serve = Emulator(rig, end, changed, faults=faults, seed=seed, reset=table.reset).stand_in.serve
        run_until_signal(serve())
