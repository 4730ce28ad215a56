"""`epochq monitor`: every controller on a broker, in the terminal or on a web page."""

from typing import Annotated

import typer

from epochq.commands.options import JsonOption
from epochq.controller.errors import BadInput
from epochq.extras import need


def monitor(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="mqtt[s]://HOST:PORT, with /NAME for one controller alone.")
    ],
    web: Annotated[bool, typer.Option("--web", help="Serve the web page too.")] = False,
    host: Annotated[
        str | None, typer.Option(help="The page's address. Implies --web.  [default: 127.0.0.1]")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="The page's port. Implies --web.  [default: 8765, or any free one]")
    ] = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="Stop the controller that URL names (or /all), and exit.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Watch every controller on a broker, in the terminal or on a web page."""
    from epochq.drivers.broker import parse_address
    from epochq.monitor import program
    from epochq.plants.link_table import link_errors
    from epochq.signals import run_until_signal

    host = host or ("127.0.0.1" if web or port is not None else None)
    if port is not None and not 0 <= port <= 65535:
        raise BadInput(f"--port must be 0 to 65535, not {port}")
    if host:
        need("web")
    with link_errors():
        address = parse_address(url)
        work = program.stop(address, as_json) if stop else program.watch(address, host, port, as_json)
        run_until_signal(work)
