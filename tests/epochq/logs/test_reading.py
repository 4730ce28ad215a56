"""A log gives the same ticks however it was saved, or one line that says what is wrong with it."""

import logging
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.logged import PENDULUM
from epochq import BadInput
from epochq.config import load_config
from epochq.logs.gathering import gather

TIMES = np.arange(400) / 100
CLEAN = pd.DataFrame(
    {
        "time": TIMES,
        "position": 4 * np.sin(TIMES),
        "velocity": 4 * np.cos(TIMES),
        "torque": np.repeat(np.random.default_rng(0).integers(-4, 5, 40) / 4, 10),
    }
).round(6)
DATES = pd.Timestamp("2026-03-14 09:59:58") + pd.to_timedelta(np.arange(400) * 10, unit="ms")


def ticks_of(*logs, **settings):
    config = load_config(PENDULUM, {key.replace("__", "."): value for key, value in settings.items()})
    return gather(logs, config.rig.task.spec, config.logs)


def csv(log=CLEAN, **options):
    return log.to_csv(**{"index": False, "lineterminator": "\n", **options})


def assert_clean(ticks, tolerance=1e-4):
    expected = ticks_of(CLEAN)
    for name in ("episode", "step", "trusted", "readings", "applied_command"):
        np.testing.assert_allclose(ticks[name], expected[name], atol=tolerance)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def with_line(text, number, line):
    lines = text.split("\n")
    return "\n".join([*lines[:number], line, *lines[number:]])


SAVED = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs, CRLF and a BOM": csv(sep="\t", lineterminator="\r\n").encode("utf-8-sig"),
    "UTF-16": csv().encode("utf-16"),
    "numpy's savetxt": "# " + csv(sep=" ").replace(" ", "   "),
    "a preamble": '# rig 2, "new motor\n# time, position, velocity, torque follow\nKp,3\n\n' + csv(),
    "blank rows, units and a second header": with_line(
        with_line(csv(), 1, "s,rad,rad/s,Nm\n\n,,,"), 99, csv()[:29]
    ),
    "a first stamp given twice": with_line(csv(), 1, csv().split("\n")[1]),
    "unnamed indices and other columns": csv(
        CLEAN.reset_index(names="").assign(mode="swing, up", ok=True, spare=None), index=True, na_rep="NA"
    ),
    "R's row numbers": csv(CLEAN.set_axis(range(1, 401)), index=True, index_label=False),
    "other letter case and order": csv(CLEAN.iloc[:, ::-1].rename(columns=str.title)),
    "newest first": csv(CLEAN[::-1]),
    "milliseconds with groups": csv(CLEAN.assign(time=[f"{10 * n + 900:,}" for n in range(400)])),
    "UNIX nanoseconds": csv(CLEAN.assign(time=17 * 10**17 + np.arange(400) * 10**7)),
    "ISO dates": csv(CLEAN.assign(time=[date.isoformat() + "+02:00" for date in DATES])),
    "German dates": csv(CLEAN.assign(time=DATES.strftime("%d.%m.%Y %H:%M:%S,%f")), sep=";", decimal=","),
    "American dates": csv(
        CLEAN.assign(time=DATES.strftime("%m/%d/%y %I:%M:%S.%f AM").str.replace(" 0", " "))
    ),
    "a stopwatch": csv(CLEAN.assign(time=(DATES - pd.Timedelta(minutes=50)).strftime("%M:%S.%f").str[:-4])),
    "whole seconds": csv(CLEAN.assign(time=DATES.strftime("%H:%M:%S"))),
    "units in the header, in Latin-1": csv(
        CLEAN.assign(
            time=TIMES * 1000, position=np.degrees(CLEAN.position), velocity=CLEAN.velocity * 60 / math.tau
        ),
        header=["time_ms", "Position (°)", "velocity [rpm]", "torque"],
    )
    .replace("°", "deg")
    .replace("torque", "torque (N·m)")
    .encode("latin-1"),
    "commands only when they change": csv(CLEAN.assign(torque=CLEAN.torque.where(CLEAN.torque.diff() != 0))),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(way, saved):
    assert_clean(ticks_of(saved(SAVED[way])))


@pytest.mark.parametrize(
    "log",
    [
        CLEAN.to_numpy(),
        CLEAN.to_records(index=False),
        CLEAN.to_dict("list"),
        CLEAN.set_index("time"),
        CLEAN.drop(columns="time").set_index(DATES),
    ],
)
def test_arrays_and_data_frames_read_as_files_do(log):
    assert_clean(ticks_of(log))


def test_settings_map_and_scale_columns(saved):
    other = CLEAN.assign(position=180 - np.degrees(CLEAN.position), torque=CLEAN.torque * 50)
    columns = {
        "position": {"name": "theta", "scale": -math.pi / 180, "offset": math.pi},
        "velocity": "Omega",
        "torque": {"number": 4, "scale": 0.02},
        "time": "Zeit",
    }
    assert_clean(ticks_of(saved(csv(other, header=["Zeit", "THETA", "omega", "?"])), logs__columns=columns))
    numbers = {"position": 1, "velocity": 2, "torque": 3}
    bare = saved("booting\n" + csv(CLEAN.drop(columns="time"), header=False))
    assert_clean(ticks_of(bare, logs__columns=numbers, logs__rate_hz=100))


@given(rate=st.floats(15, 600), jitter=st.floats(0, 0.3))
def test_at_any_rate_each_tick_has_the_motion_that_its_command_made(rate, jitter):
    """The torque is held from row to row, and is the acceleration."""
    rng = np.random.default_rng(0)
    steps = (1 + rng.uniform(-jitter, jitter, round(3 * rate))) / rate
    torque = np.repeat(rng.uniform(-1, 1, len(steps)), round(rate / 5))[: len(steps)]
    time, velocity = np.cumsum(steps) - steps, np.cumsum(torque * steps) - torque * steps
    ticks = ticks_of({"time": time, "position": 9 * time, "velocity": velocity, "torque": torque})
    assert ticks["trusted"][1:].all() and len(ticks) == pytest.approx(50 * time[-1], rel=0.03)
    turned, gained = np.diff(ticks["readings"], axis=0).T * 50
    np.testing.assert_allclose(gained, ticks["applied_command"][1:, 0], atol=0.3)
    assert np.mean(np.abs(gained - ticks["applied_command"][1:, 0])) < 0.06
    assert np.all(np.abs(ticks["readings"][:, 0]) <= math.pi)
    assert np.median(turned) == pytest.approx(9, rel=0.03)


def test_nothing_is_learned_across_a_gap_and_the_report_says_so(saved, caplog):
    caplog.set_level(logging.INFO)
    log = CLEAN.assign(
        note="x", time=TIMES + 7 * (TIMES >= 3), velocity=CLEAN.velocity.mask(CLEAN.index // 6 == 20)
    )
    ticks = ticks_of(saved(csv(log)))
    assert np.bincount(ticks["episode"]).tolist() == [0, 150, 50]
    assert np.flatnonzero(~ticks["trusted"]).tolist() == [0, 60, 61, 62, 63, 150]
    for words in ("394 rows at 100 Hz", "torque -1 to 1", "columns 'note'", "6 rows that lack", "2 gaps"):
        assert words in caplog.text


@pytest.mark.parametrize("column", CLEAN)
def test_one_garbled_cell_costs_only_its_row(column):
    garbled = CLEAN[column].mask(CLEAN.index == 201, 999 if column == "torque" else 1e300)
    assert_clean(ticks_of(CLEAN.assign(**{column: garbled})), tolerance=1e-3)


def test_a_slow_sensor_is_interpolated_but_not_across_an_outage():
    read = (CLEAN.index % 3 == 0) & ((TIMES < 2) | (TIMES > 3))
    ticks = ticks_of(CLEAN.assign(velocity=CLEAN.velocity.where(read)))
    assert np.bincount(ticks["episode"]).tolist() == [0, 99, 48]
    np.testing.assert_allclose(ticks["readings"][:99], ticks_of(CLEAN)["readings"][:99], atol=0.001)


def test_ticks_past_a_limit_are_left_out():
    ticks = ticks_of(CLEAN, task__sensors__velocity__limits=[-3.5, 5])
    assert ticks["readings"][ticks["trusted"], 1].min() == pytest.approx(-3.5, abs=0.1)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "log.csv: it is empty"),
        (bytes(200), {}, "not text"),
        (csv(CLEAN[:0]), {}, "no rows"),
        (csv().replace("torque", "tau"), {}, "no column is called torque; .* logs.columns.torque; .*tau"),
        (csv().replace("time", "Zeit"), {}, "no column has the time"),
        (csv(CLEAN.assign(x=1)).replace(",x", ",torque"), {}, "two columns are called torque"),
        (csv(CLEAN.assign(torque="off-line")), {}, "'torque' has no numbers"),
        (csv().replace(".", ","), {}, "header has 4 cells and its rows 8"),
        (csv(CLEAN.assign(time=3.0)), {}, "time does not rise"),
        (csv(CLEAN.assign(torque=100 * CLEAN.torque)), {}, "torque reaches 100, .*torque.scale"),
        (csv(CLEAN.assign(torque=CLEAN.torque / 1000)), {}, "torque reaches only 0.001, .*torque.scale"),
        (csv(CLEAN.assign(position=np.degrees(CLEAN.position))), {}, "position turns too far"),
        (csv(), {"task__sensors__velocity__limits": [-0.1, 0.1]}, "velocity is mostly past its limits"),
        (csv(CLEAN.assign(time=6000 * TIMES)), {"task__rate_hz": 1}, "60 s apart"),
        (csv(), {"logs__columns__torgue": "x"}, "did you mean torque"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_log_that_cannot_be_read_is_refused_in_one_line(content, settings, message, saved):
    with pytest.raises(BadInput, match=message) as refusal:
        ticks_of(saved(content), **settings)
    assert "\n" not in str(refusal.value)


@given(st.lists(st.text('0123456789.,;-e"\n :#\0', max_size=12), max_size=30))
def test_garbage_in_a_log_never_gives_a_traceback(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "garbage.csv"
    path.write_text(csv(CLEAN[:6]) + ",".join(lines))
    try:
        ticks = ticks_of(path)
    except BadInput as refusal:
        assert str(refusal).startswith(str(path))
    else:
        assert np.isfinite(ticks["readings"]).all() and np.isfinite(ticks["applied_command"]).all()
