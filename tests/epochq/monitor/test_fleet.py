"""What the monitor makes of messages, and how the terminal shows it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from epochq.monitor import terminal
from epochq.monitor.fleet import MAX_RUNS, Fleet
from epochq.telemetry.messages import KINDS, Sample
from tests.watching import status

GOOD = {
    "status": json.loads(status(actions=["up"])),
    "episode": {"episode": 1, "steps": 14, "reward": 1, "outcome": "terminated"},
    "sweep": {"episode": 1, "sweep_s": 0.1, "reset_s": 0.4, "finished": True},
    "sample": {"episode": 1, "step": 2, "action": 0, "readings": {"x": 0.25}},
    "timing": {"ticks": 9, "rate_hz": 50, "period_error_us": {"p99": 12}},
    "health": {"link": {"lost": 7}},
    "curve": {"episodes": 2, "per_point": 1, "steps": [90, 14], "reward": [1, 1]},
    "map": {
        "episode": 1,
        "rows": 1,
        "columns": 3,
        "values": [1, None, 0],
        "actions": [0, -1, 0],
        "cells": "S#G",
    },
}
SCALARS = st.none() | st.integers() | st.floats() | st.text(max_size=5)
ANYTHING = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=3), SCALARS, max_size=2)


def send(fleet, kind, name="rig", /, **changes):
    fleet.receive(name, kind, json.dumps({"run": "a"} | GOOD[kind] | changes).encode())


def filled(**options):
    fleet = Fleet(**options)
    for kind in GOOD:
        send(fleet, kind)
    return fleet


def drawn(fleet, width=130, height=40):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(terminal.view(fleet, width, height))
    return capture.get()


def test_the_terminal_shows_all_of_a_lone_controller():
    text = drawn(filled())
    for part in ("rig", "running", "x 0.25", "lost 7", "p99 12", "25%", "↑ █ G", "█▁"):
        assert part in text


def test_silence_is_shown_first_until_it_ends():
    now = [0.0]
    fleet = filled(clock=lambda: now[0])
    send(fleet, "status", "done", state="finished")
    send(fleet, "status", "failed", state="fault")
    send(fleet, "status", "failed-long-ago", state="fault", time=1)
    now[0] = 4.0
    for number in range(100):
        send(fleet, "status", f"busy-{number}")
    lines = drawn(fleet, 80, 24).splitlines()
    assert len(lines) <= 24 and lines[3].split()[:4] == ["rig", "SILENT", "4", "s"]
    names = [it.name for it in fleet.shown()]
    assert (names[1], *names[-2:]) == ("failed", "done", "failed-long-ago")
    send(fleet, "status")
    assert "SILENT" not in drawn(fleet)


def states(fleet):
    return {run.run: run.state for run in fleet.shown()}


def sent(fleet):
    due = fleet.stops_due()
    for run in due:
        run.stop, run.stop_due = "sent", False
    return [run.run for run in due]


def test_a_will_keeps_the_progress_and_touches_only_its_own_run():
    fleet = Fleet()
    send(fleet, "status", episodes=9)
    send(fleet, "status", state="offline", run="earlier", time=0)
    assert states(fleet) == {"a": "running", "earlier": "offline"}
    send(fleet, "status", state="offline", time=0)
    assert (fleet.rows()[0]["state"], fleet.rows()[0]["episodes"]) == ("offline", 9)
    send(fleet, "status", state="stopped")
    send(fleet, "status", state="offline", time=0)
    assert states(fleet)["a"] == "stopped"


@pytest.mark.parametrize(
    ("last", "kept"),
    [
        ({"state": "running"}, True),
        ({"state": "silent"}, True),
        ({"state": "offline", "time": 0}, True),
        ({"state": "offline"}, False),
        ({"state": "finished"}, False),
    ],
)
def test_a_successor_replaces_only_a_run_that_is_known_to_be_over(last, kept):
    fleet = filled()
    send(fleet, "status", **last)
    send(fleet, "status", run="b")
    assert list(states(fleet)) == ["a"] * kept + ["b"] and fleet.rows()[-1]["spark"] == []
    for part in ("2 runs share the name rig", "rig (a)", "rig (b)"):
        assert (part in drawn(fleet)) == kept


def test_a_late_monitor_learns_of_a_lost_run_from_its_successor():
    fleet = Fleet("mqtt://broker")
    send(fleet, "status", twins={"lost": "offline", "busy": "running"})
    assert states(fleet) == {"lost": "offline", "a": "running"} and fleet.rows()[1]["twins"] == 2
    fleet.receive("rig", "status", b"")
    send(fleet, "status", twins={"lost": "offline"})
    assert states(fleet) == {"a": "running"} and fleet.rows()[0]["twins"] == 0


def test_a_stop_is_due_whenever_its_run_reports_until_it_confirms():
    fleet = filled()
    fleet.shown()[0].ask_to_stop()
    assert (sent(fleet), sent(fleet)) == (["a"], [])
    send(fleet, "status", run="b")
    assert sent(fleet) == []
    send(fleet, "status")
    assert sent(fleet) == ["a"]
    send(fleet, "status", state="stopped")
    assert sent(fleet) == [] and {row["run"]: row["stop"] for row in fleet.rows()} == {
        "a": "confirmed",
        "b": "",
    }


@pytest.mark.parametrize("stop_by_run", [False, True])
def test_a_stop_for_a_frozen_run_is_kept_from_a_successor_that_would_obey_it(stop_by_run):
    fleet = Fleet()
    send(fleet, "status", state="silent")
    fleet.shown()[0].ask_to_stop()
    send(fleet, "status", run="b", stop_by_run=stop_by_run)
    assert sent(fleet) == ["a"] * stop_by_run
    send(fleet, "status")
    assert sent(fleet) == ["a"]


def test_stop_all_reaches_runs_that_had_started_unheard_and_no_later_one():
    now = [0.0]
    fleet = Fleet(clock=lambda: now[0])
    fleet.stop_all()
    now[0] = 60.0
    send(fleet, "status", "one", run="unheard", started=5000, time=5061)
    send(fleet, "status", "two", run="later", started=5000, time=5059)
    assert sent(fleet) == ["unheard"]


@pytest.mark.parametrize(
    "payload",
    [b"{", b"\xff", b"[" * 100_000, b"null", status(version=2), status(reason="x" * 300_000)],
    ids=["torn", "not text", "deep", "null", "newer", "huge"],
)
def test_a_malformed_message_is_counted_and_changes_nothing(payload):
    fleet = filled()
    before = fleet.rows()[0]
    fleet.receive("rig", "status", payload)
    assert fleet.ignored == 1 and fleet.rows()[0] == before


@given(st.data())
def test_no_value_in_any_field_breaks_the_views(data):
    fleet = filled(clock=float)
    for model, kind in KINDS.items():
        send(
            fleet, kind, **{data.draw(st.sampled_from(list(model.__dataclass_fields__))): data.draw(ANYTHING)}
        )
    assert "rig" in drawn(fleet)
    json.dumps(fleet.rows()[0], allow_nan=False)


def test_text_from_the_broker_cannot_command_the_terminal():
    fleet = Fleet()
    send(fleet, "status", reason="[/bold]\x1b]0;title\x07\x9b2J")
    send(fleet, "status", "\x1b[2J")
    for text in (drawn(fleet), terminal.line(fleet.rows()[0])):
        assert "[/bold]" in text and not set(text) & set("\x1b\x07\x9b")


def test_memory_is_bounded_and_the_live_are_never_pushed_out():
    fleet = filled(clock=float)
    for number in range(MAX_RUNS + 50):
        send(fleet, "status", f"old-{number}", state="finished")
        send(fleet, "sample")
    assert len(fleet.runs) == MAX_RUNS
    assert len(fleet.runs["rig", "a"].history(Sample)) == 300
