"""`epochq estop`: latch or release a device's emergency stop."""

from typing import Annotated

import typer

from epochq.commands.options import LinkOption, SetOption, parse_settings


def estop(
    link: LinkOption = None,
    release: Annotated[bool, typer.Option("--release", help="Unlatch it instead.")] = False,
    settings: SetOption = None,
) -> None:
    """Latch a device's emergency stop, whoever controls it."""
    from epochq.controller.errors import BadInput
    from epochq.plants.link_table import link_errors, link_table
    from epochq.signals import run_until_signal

    values = {key.removeprefix("link."): value for key, value in parse_settings(settings).items()}
    table = link_table(values | ({"url": link} if link else {}))
    if table.bridged:
        raise BadInput(
            "this rig has no emergency stop to latch; end the run that drives it, or cut its power"
        )

    async def press() -> None:
        async with table.conversation() as conversation:
            await (conversation.release() if release else conversation.emergency_stop())

    with link_errors():
        run_until_signal(press())
    print("released" if release else "latched")
