"""`epochq vectors`: the wire protocol's test vectors, for people who write a device."""

from typing import Annotated

import typer


def vectors(
    program: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- PROGRAM [ARGUMENT]...]", help="Your device, built for this computer."),
    ] = None,
) -> None:
    """Print the wire protocol's test vectors as JSON, or test a device's program against them."""
    from epochq.bringup.vectors import TEXT, replay

    print(f"all {replay(program)} rows agree" if program else TEXT.rstrip())
