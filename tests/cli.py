"""Runs the `epochq` command as a user does."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "epochq"]


def epochq(*arguments, cwd, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options
    )
