"""`epochq run`."""

from pathlib import Path
from typing import Annotated

import typer

from epochq.commands.options import (
    JsonOption,
    LinkOption,
    OutOption,
    PlantArgument,
    SetOption,
    WatchOption,
    parse_settings,
)


def run(
    plant: PlantArgument,
    episodes: Annotated[
        int | None, typer.Option(help="The run's total, resumed or not.  [default: 50]")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="One seed gives one simulated result.  [default: 0]")
    ] = None,
    settings: SetOption = None,
    realtime: Annotated[
        bool, typer.Option("--realtime", help="Keep real time, as a link always does.")
    ] = False,
    link: LinkOption = None,
    out: OutOption = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out, or start it.")] = False,
    start_from: Annotated[
        list[Path] | None,
        typer.Option(
            "--from",
            metavar="DIR|LOG",
            help="Start from another run's learning, or from logs: repeat it for each.",
        ),
    ] = None,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Follow the best known policy; learn nothing.")
    ] = False,
    watch: WatchOption = False,
    as_json: JsonOption = False,
) -> None:
    """Learn to control a plant."""
    from epochq.progress import Progress
    from epochq.session import Session
    from epochq.store.folder import fresh_folder
    from epochq.summary import run_and_report

    run_and_report(
        lambda: Session(
            plant,
            episodes=episodes,
            seed=seed,
            realtime=realtime,
            settings=parse_settings(settings),
            link=link,
            out=out if out or resume else fresh_folder(plant),
            resume=resume,
            start_from=start_from,
            frozen=frozen,
            watch=watch,
            observers=[Progress()],
        ),
        as_json,
    )
