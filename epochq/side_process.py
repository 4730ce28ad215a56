"""Starts one of epochq's modules as a process. It imports nothing of ours, so every package may use it."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def start_module(name: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """The child is out of reach of the terminal's Ctrl-C and Ctrl-Z. `options` are `Popen`'s."""
    if sys.platform == "win32":
        options["creationflags"] = options.get("creationflags", 0) | subprocess.CREATE_NEW_PROCESS_GROUP
    elif not options.get("start_new_session"):
        options["process_group"] = 0
    # -P, because a user's own queue.py or drivers/ in the working folder must not be imported.
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]))
    command = [sys.executable, "-P", "-m", name, *arguments]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **options)
