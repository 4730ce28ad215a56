"""`epochq run`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from epochq.commands.options import JsonOption, LinkOption, OutOption, SetOption, parse_settings

_PLANTS = "A built-in plant such as maze or cartpole, a map, a .toml config, gym:ID or file.py:Class."


def run(
    plant: Annotated[str, typer.Argument(metavar="PLANT", help=_PLANTS, show_default=False)],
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
        Path | None, typer.Option("--from", metavar="DIR", help="Start from another run's learning.")
    ] = None,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="Follow the best known policy; learn nothing.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Serve a live page on this machine.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Learn to control a plant."""
    from epochq.progress import Progress
    from epochq.session import Session
    from epochq.store.folder import fresh_folder
    from epochq.summary import summarize

    stdout = sys.stdout
    # A plant's own prints must not spoil the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else stdout):
        session = Session(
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
        )
        try:
            session.execute_blocking()
        finally:
            result = session.result()
            if as_json:
                print(json.dumps(result.as_json()), file=stdout)
            elif result.episodes:
                print(summarize(session.label, session.run.plant, result))
