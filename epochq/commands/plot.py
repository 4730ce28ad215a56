"""`epochq plot`."""

from pathlib import Path
from typing import Annotated

import typer

from epochq.commands.options import RunArgument
from epochq.extras import need


def plot(
    run: RunArgument,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help=".png, .svg or .pdf.  [default: RUN/plot.png]")
    ] = None,
) -> None:
    """Draw a run's learning curve, timing and policy, and print the picture's path."""
    from epochq.store.folder import open_run
    from epochq.store.output import extension_of, output_file

    out = out or run / "plot.png"
    extension = extension_of(out, (".png", ".svg", ".pdf"))
    need("plot")
    saved = open_run(run)
    with output_file(out, saved.folder) as file:
        from epochq.plot.page import draw_page

        draw_page(saved).savefig(file, format=extension[1:])
    print(out)
