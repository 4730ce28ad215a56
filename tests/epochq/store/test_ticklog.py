"""The tick log and its cap."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epochq
from epochq.controller.ticks import tick_dtype
from epochq.store.ticklog import TickLog, TickWriter
from tests.runs import Counter

DTYPE = tick_dtype(2, 1)


def numbered(count):
    rows = np.zeros(count, DTYPE)
    rows["step"] = np.arange(count)
    rows["episode"] = 1 + rows["step"] // 7
    return rows


def steps_in(log):
    with log.snapshot() as ticks:
        return [step for rows in ticks.chunks() for step in rows["step"].tolist()]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 90), st.booleans()), max_size=8), st.integers(1, 200))
def test_the_newest_rows_are_kept_under_the_cap(appends, cap_rows):
    rows, written = numbered(1000), 0
    with tempfile.TemporaryDirectory() as folder:
        log = TickLog(Path(folder), DTYPE)
        writer = TickWriter(log, cap_rows * DTYPE.itemsize)
        for count, restart in appends:
            if restart:
                writer.close()
                writer = TickWriter(log, cap_rows * DTYPE.itemsize)
            writer.append(rows[written : written + count])
            written += count
            held = steps_in(log)
            assert held == list(range(written - len(held), written))
            assert min(written, cap_rows * 15 // 16) <= len(held) <= cap_rows
        writer.close()


@pytest.mark.parametrize("tail", [b"torn", bytes(4096)])
def test_a_torn_or_unwritten_end_is_ignored_and_cut(tmp_path, tail):
    log = TickLog(tmp_path, DTYPE)
    writer = TickWriter(log, 200 * DTYPE.itemsize)
    writer.append(numbered(50))
    writer.close()
    with log.files()[-1].open("ab") as file:
        file.write(tail)
    assert steps_in(log) == list(range(50))
    for episode, rows in ((9, 50), (3, 21), (0, 0)):
        log.cut_after(episode)
        assert sum(path.stat().st_size for path in log.files()) == rows * DTYPE.itemsize


def test_a_run_outgrows_its_cap_and_says_so_once(tmp_path, caplog):
    epochq.train(Counter(999), 100, settings={"log.max_mb": 0.5}, out=tmp_path)
    ticks = epochq.open_run(tmp_path).ticks()
    assert 0.45e6 < ticks.nbytes <= 0.5e6
    assert (ticks["episode"][-1], ticks["step"][-1]) == (100, 999)
    assert caplog.text.count("log.max_mb") == 1


@pytest.mark.parametrize(("length", "episodes"), [(200_000, 1), (20, 5000)])
def test_a_quick_simulation_loses_no_tick(tmp_path, length, episodes):
    epochq.train(Counter(length), episodes, out=tmp_path)
    assert (epochq.open_run(tmp_path).ticks()["step"] == np.tile(np.arange(length + 1), episodes)).all()
