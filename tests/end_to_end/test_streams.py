"""A command's exit status is that of its work, whatever becomes of its output."""

import os
import pty
import signal
import subprocess

import pytest

from epochq import open_run, train
from tests.broker import Broker
from tests.cli import COMMAND, epochq


@pytest.mark.parametrize("arguments", [["run", "maze", "--out", "run"], ["--help"], ["doctor", "--json"]])
def test_a_reader_that_has_gone_is_no_error(tmp_path, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*COMMAND, *arguments], cwd=tmp_path, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    if "run" in arguments:
        assert len(open_run(tmp_path / "run").episodes) == 50


def test_a_closed_terminal_is_a_hang_up(tmp_path):
    terminal, line = pty.openpty()
    arguments = ["run", "maze", "--realtime", "--set", "loop.max_steps=5", "--episodes=9999", "--out", "run"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=tmp_path,
        stdout=line,
        stderr=line,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as run:
        os.close(line)
        shown = b""
        while b"truncated" not in shown:
            shown += os.read(terminal, 4096)
        os.close(terminal)
        run.send_signal(signal.SIGHUP)
    assert run.returncode == 128 + signal.SIGHUP
    assert open_run(tmp_path / "run").episodes


def test_output_lost_to_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*COMMAND, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "epochq: cannot write the output: No space left on device\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "maze", "--episodes", "abc"], "--episodes"),
        (["run", "maze", "--episdes", "3"], "--episodes"),
        (["run"], "PLANT"),
        (["rnu"], "rnu"),
    ],
)
def test_a_wrong_option_is_one_line(tmp_path, arguments, cause):
    done = epochq(*arguments, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith("epochq: ") and cause in line


def test_the_monitor_ends_when_nobody_reads_it(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with Broker() as broker:
        train("maze", 1, settings={"telemetry.url": broker.url("bench")})
        done = subprocess.run([*COMMAND, "monitor", broker.url(), "--json"], stdout=writer, timeout=60)
    os.close(writer)
    assert done.returncode == 0
