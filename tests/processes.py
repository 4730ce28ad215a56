"""The `epochq` command as a child process that never outlives its user."""

import contextlib
import json
import subprocess
import sys

from tests.parts import ROOT


@contextlib.contextmanager
def epochq(*arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT} | options
    with subprocess.Popen([sys.executable, "-m", "epochq", *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.terminate()  # an emulator then removes the link to its pty
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()


@contextlib.contextmanager
def emulator(url, *arguments, plant="cartpole"):
    """Yields it once it is ready."""
    with epochq("emulate", plant, "--link", url, "--json", *arguments, stderr=subprocess.DEVNULL) as process:
        assert next_event(process) == "ready"
        yield process


def next_event(process):
    return json.loads(process.stdout.readline())["event"]
