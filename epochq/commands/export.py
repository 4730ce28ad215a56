"""`epochq export`."""

import logging
import pkgutil
from pathlib import Path
from typing import Annotated

import typer

from epochq.commands.options import RunArgument
from epochq.extras import need

_WRITERS = {
    ".csv": "epochq.export.tables:write_csv",
    ".npz": "epochq.export.tables:write_npz",
    ".mcap": "epochq.export.messages:write_mcap",
    ".h": "epochq.export.header:write_header",
}


def export(
    run: RunArgument,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help=".csv (ticks), .npz (everything), .mcap (Foxglove) or .h (the policy, in C)."
        ),
    ],
) -> None:
    """Write a run's ticks or policy for another tool."""
    from epochq.store.folder import open_run
    from epochq.store.output import extension_of, output_file

    extension = extension_of(file, _WRITERS)
    if extension == ".mcap":
        need("mcap")
    saved = open_run(run)
    with output_file(file, saved.folder) as opened:
        contents = pkgutil.resolve_name(_WRITERS[extension])(saved, opened, file.stem)
    logging.getLogger("epochq").info("wrote %s: %s", file, contents)
