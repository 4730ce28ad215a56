"""`epochq jog`."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from epochq.commands.options import JsonOption, LinkOption, SetOption, parse_settings
from epochq.controller.errors import BadInput, PlantFault

_SHORTEST_S, _LONGEST_S = 0.1, 5
_SETTLE_S = 0.3


def jog(
    plant: Annotated[
        str, typer.Argument(metavar="PLANT", help="A .toml config, or a built-in plant such as cartpole.")
    ],
    link: LinkOption = None,
    action: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this action, or ACTUATOR=VALUE.  [default: each in turn]"),
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="How long to drive each one.  [default: 0.1, or two ticks if longer]")
    ] = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Drive each action briefly and show how the sensors answer, to check the signs."""
    from epochq import eventloop
    from epochq.bringup.jogging import Jog, chosen_actions, jog_action, report
    from epochq.catalog import rig_for
    from epochq.config import load_config
    from epochq.plants.link_table import Wiring, link_errors, link_table, warn_if_unguarded
    from epochq.plants.person import press_enter
    from epochq.signals import run_until_signal

    if seconds is not None and not 0 < seconds <= _LONGEST_S:
        raise BadInput(f"--seconds: must be above 0 and at most {_LONGEST_S}, not {seconds:g}")
    config = load_config(plant, parse_settings(settings, link or None))
    task, table = rig_for(config).task, link_table(config.link)
    actions = chosen_actions(task, action or ())
    drive_s = seconds or min(max(_SHORTEST_S, 2 / task.rate_hz), _LONGEST_S)
    jogs: list[Jog] = []

    async def each_action() -> None:
        async with table.conversation(task) as conversation:
            Wiring(task, conversation.welcome)
            warn_if_unguarded(conversation)
            await conversation.hold()
            for name, values in actions:
                if sys.stdin and sys.stdin.isatty():
                    request = f"Stand clear, and press Enter to drive {name} for {drive_s:g} s."
                    await conversation.while_held(press_enter(request))
                elif jogs:
                    await eventloop.sleep(_SETTLE_S)
                jogs.append(await jog_action(conversation, task, name, values, drive_s))
                if not as_json:
                    print(report(jogs[-1], task), flush=True)

    with link_errors():
        run_until_signal(each_action(), drives=True)
    driven = [one for one in jogs if one.seconds]
    still = [s.name for s in task.sensors if driven and not any(one.moved(s.name) for one in driven)]
    if as_json:
        print(json.dumps({"jogs": [asdict(one) for one in jogs], "never_changed": still}))
    elif still:
        print(f"No clear change: {', '.join(still)}. Check the wiring and power, or try more --seconds.")
    for one in jogs:
        if not one.seconds:
            raise PlantFault(f"{one.action} was not driven, because {one.hazard}")
