"""The device module on imitated MicroPython boards."""

import json
import subprocess

import pytest

from tests.arduino import SOURCES
from tests.parts import ROOT, require

BOARDS = ["esp32", "esp32-1.20", "rp2", "esp8266"]
each_link = pytest.mark.parametrize("link", ["serial", "mqtt"])


def serve(board, link, trouble):
    command = [require("micropython"), SOURCES / "imitated_board.py", ROOT, board, link, trouble]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


@each_link
@pytest.mark.parametrize("board", BOARDS)
def test_every_request_at_200_hz_is_answered_within_a_millisecond(board, link):
    late_ms = serve(board, link, "ctrl-c")["late_ms"]
    assert len(late_ms) > 50 and max(late_ms) < 1


@pytest.mark.parametrize("board", BOARDS)
def test_tcp_nodelay_is_set_where_the_board_has_it(board):
    assert serve(board, "mqtt", "ctrl-c")["nodelay"] == (board != "esp32-1.20")


@each_link
@pytest.mark.parametrize("board", BOARDS)
def test_the_timer_turns_the_outputs_off_when_python_code_hangs(board, link):
    seen = serve(board, link, "loop")
    assert seen["motor"] == 0 and 100 <= seen["off_ms"] < 125 and seen["off_ms"] < seen["restart_ms"]


@each_link
@pytest.mark.parametrize("trouble", ["driver", "driving-loop", "in-safe"])
@pytest.mark.parametrize("board", BOARDS)
def test_the_chips_watchdog_ends_a_hang_that_the_timer_cannot(board, link, trouble):
    assert serve(board, link, trouble)["restart_ms"] < (145 if board in ("esp32", "rp2") else 5005)


def test_a_slow_drive_that_outlasts_the_timer_does_not_leave_the_outputs_on():
    seen = serve("rp2", "serial", "slow")
    assert (seen["motor"], seen["restart_ms"]) == (0, None) and seen["off_ms"] < 125


@pytest.mark.parametrize(
    ("link", "trouble"), [("serial", "ctrl-c"), ("mqtt", "ctrl-c"), ("mqtt", "idle"), ("mqtt", "link-lost")]
)
@pytest.mark.parametrize("board", BOARDS)
def test_a_board_at_the_repl_or_waiting_for_its_network_does_not_restart(board, link, trouble):
    seen = serve(board, link, trouble)
    assert (seen["motor"], seen["restart_ms"]) == (0, None)
