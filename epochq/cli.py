"""The `epochq` command: gathers the subcommands, and turns errors into one line and an exit status."""

import importlib
import io
import logging
import os
import sys
from typing import Annotated

import typer

from epochq import __version__
from epochq.controller.errors import EpochqError

COMMANDS = (
    "run",
    "emulate",
    "init",
    "doctor",
    "jog",
    "estop",
    "monitor",
    "plot",
    "export",
    "compare",
    "paper",
)


def main() -> None:
    # No matrix here is big enough for threads, and idle ones spin beside the tick.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a unit such as °C, on a terminal that lacks it
    notices = logging.getLogger("epochq")
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_overview)
    for name in COMMANDS:
        app.command(name)(getattr(importlib.import_module(f"epochq.commands.{name}"), name))
    try:
        app(prog_name="epochq")
    except EpochqError as error:
        print("epochq:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(error.exit_status)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"epochq {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Real-time Q-learning for simulated plants and real robots."""
