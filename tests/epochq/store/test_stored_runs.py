"""Runs that earlier releases wrote. See keep_runs.py before changing them."""

import contextlib
import csv
import json
import shutil

import numpy as np
import pytest
from mcap.reader import make_reader

import epochq
from epochq.commands.export import export
from epochq.commands.plot import plot
from epochq.store.manifest import FORMAT
from tests.epochq.store.keep_runs import HERE, ROOM, RUNS, answers, frozen_episodes
from tests.processes import emulator
from tests.runs import contents, crashing, fingerprint

STORED = sorted(HERE.glob("format*/*"))
FORMAT_1_HEAD = "<f8,<u4,<u4,<i4,<i4,<f8,<f4,?"

every_run = pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")


@pytest.fixture
def out(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


def listed(folder):
    with (folder / "episodes.csv").open() as file:
        return [(int(row["steps"]), float(row["reward"]), row["outcome"]) for row in csv.DictReader(file)]


def told(episodes):
    return [(episode.steps, episode.reward, episode.outcome) for episode in episodes]


def test_every_kind_of_run_is_stored():
    assert {path.name for path in HERE.glob("format1/*")} == set(RUNS)


@every_run
def test_it_opens_whole(stored, out):
    saved, episodes = epochq.open_run(out), listed(stored)
    ticks = saved.ticks()
    assert told(saved.episodes) == episodes
    assert ticks["step"].tolist() == [step for steps, _, _ in episodes for step in range(steps + 1)]
    ends = ticks["episode"][ticks["terminated"]].tolist()
    assert ends == [number for number, (*_, outcome) in enumerate(episodes, 1) if outcome == "terminated"]
    if values := saved.manifest.action_values:
        for command, action in (("command", "action"), ("applied_command", "applied")):
            assert ticks[command].tolist() == [values[it] if it >= 0 else [0.0] for it in ticks[action]]
    if stored.parent.name == "format1":
        written = b"".join(path.read_bytes() for path in sorted(stored.glob("ticks/*")))
        raw = np.frombuffer(written, f"{FORMAT_1_HEAD},({len(saved.manifest.readings)},)<f8")
        names = ["time", "episode", "step", "action", "applied", "reward", "lateness", "trusted", "readings"]
        assert all(
            np.array_equal(ticks[new], raw[old]) for new, old in zip(names, raw.dtype.names, strict=True)
        )


@every_run
def test_it_acts_as_it_did(stored, out):
    acted = json.loads((stored / "acted.json").read_text())
    assert answers(out, acted["probes"]) == acted["answers"]
    assert np.array(frozen_episodes(stored.name, out)) == pytest.approx(np.array(acted["frozen"]))
    assert contents(out) == contents(stored)


@every_run
def test_it_exports_and_plots_and_is_left_as_it_was(stored, out, tmp_path):
    for extension in ("csv", "npz", "mcap", "h"):
        export(out, tmp_path / f"made.{extension}")
    plot(out, tmp_path / "made.svg")
    ticks = epochq.open_run(out).ticks()
    with (tmp_path / "made.csv").open() as file:
        assert [float(row["reward"]) for row in csv.DictReader(file)] == ticks["reward"].tolist()
    assert np.load(tmp_path / "made.npz")["action"].tolist() == ticks["action"].tolist()
    with (tmp_path / "made.mcap").open("rb") as file:
        assert make_reader(file).get_summary().statistics.message_count == len(ticks) + len(listed(stored))
    assert "made_action(" in (tmp_path / "made.h").read_text()
    assert "Policy" in (tmp_path / "made.svg").read_text()
    assert contents(out) == contents(stored)


@every_run
def test_it_resumes_and_starts_another(stored, out, tmp_path):
    plant, count, settings = RUNS[stored.name]
    before, link = epochq.open_run(out).ticks(), f"serial:{tmp_path}/rig" if stored.name == "robot" else None
    assert len(epochq.train(plant, 1, settings=settings, start_from=out).episodes) == 1
    with emulator(link, plant=plant) if link else contextlib.nullcontext():
        result = epochq.train(plant, count + 1, out=out, resume=True, link=link)
    saved = epochq.open_run(out)
    assert saved.manifest.format == FORMAT
    assert told(saved.episodes) == [*listed(stored), *told(result.episodes[-1:])]
    assert np.array_equal(saved.ticks()[: len(before)], before)
    assert saved.ticks()["episode"][len(before) :].tolist() == [count + 1] * (result.episodes[-1].steps + 1)


@pytest.mark.parametrize("stored", [path for path in STORED if RUNS[path.name][0] == ROOM], ids=str)
def test_a_resumed_table_keeps_what_it_learned(stored, out):
    old = epochq.open_run(out).policy
    new = epochq.train(ROOM, out=out, resume=True).policy
    assert new.actions.tolist() == old.actions.tolist()
    np.testing.assert_allclose(new.values, old.values, atol=1e-2)


@pytest.mark.parametrize("stored", [HERE / "format1/epoch"])
def test_a_crash_at_every_step_of_the_first_resume(out):
    with (out / "ticks/00000001.bin").open("ab") as file:
        file.write(b"torn")
    with crashing(out) as crashes:
        epochq.train(ROOM, 15, out=out, resume=True)
    assert len(crashes) > 10
    for crash in crashes:
        epochq.train(ROOM, 15, out=crash, resume=True)
        assert fingerprint(crash) == fingerprint(out)


@pytest.mark.parametrize("stored", [HERE / "format1/epoch"])
def test_the_cap_covers_older_files_too(out):
    epochq.train(ROOM, 60, out=out, resume=True, settings={"log.max_mb": 0.004})
    assert 3000 < sum(path.stat().st_size for path in out.glob("ticks/*")) <= 4000


def test_a_continuous_run_from_before_its_first_fit_has_learned_nothing(tmp_path):
    """Format 1, after four ticks of the ball and beam, each of which changed the table."""
    out = shutil.copytree(HERE / "unfitted", tmp_path / "run")
    policy = epochq.open_run(out).policy
    assert policy.actions.any() and not policy.learned
    with pytest.raises(epochq.BadInput, match="learned nothing"):
        export(out, tmp_path / "policy.h")
    assert len(epochq.train("ballbeam", 2, out=out, resume=True).episodes) == 2
