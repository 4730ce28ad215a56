"""The folder: its lock, its files, and damage to them."""

import csv
import json
import threading

import numpy as np
import pytest

import epochq
from epochq import BadInput
from epochq.session import Session
from epochq.store.checkpoint import Checkpoint, Damaged
from epochq.store.folder import RunFolder, fresh_folder
from tests.cli import epochq as command
from tests.runs import SLIPPERY, Counter, contents, fingerprint, flip


@pytest.fixture
def run(tmp_path):
    """Its previous checkpoint is from episode 5, and its latest from episode 10."""
    for total in (5, 10):
        epochq.train("maze", total, settings=SLIPPERY, out=tmp_path / "run", resume=True)
    return tmp_path / "run"


def test_the_files_hold_what_happened(tmp_path):
    result = epochq.train("cartpole", 4, settings={"learner.name": "paper"}, out=tmp_path)
    saved = epochq.open_run(tmp_path)
    assert saved.episodes == result.episodes
    with (tmp_path / "episodes.csv").open() as file:
        listed = [(int(r["steps"]), float(r["reward"]), r["outcome"]) for r in csv.DictReader(file)]
    assert listed == [(e.steps, e.reward, e.outcome) for e in result.episodes]
    ticks = saved.ticks()
    assert ticks["step"].tolist() == [step for e in result.episodes for step in range(e.steps + 1)]
    assert ticks["reward"].sum() == sum(e.reward for e in result.episodes)
    assert [saved.policy(r) for r in ticks["readings"]] == [result.policy(r) for r in ticks["readings"]]


def test_run_json_is_strict_json(tmp_path):
    epochq.train("gym:CartPole-v1", 1, settings={"learner.name": "paper"}, out=tmp_path)
    about = json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    assert about["table"]["obs1 range"] == ["-Infinity", "Infinity"]


def test_a_run_is_never_overwritten(run):
    before = contents(run)
    with pytest.raises(BadInput, match="already holds a run"):
        epochq.train("maze", out=run)
    assert contents(run) == before
    assert fresh_folder("maps/a b.txt") != fresh_folder("maps/a b.txt")


@pytest.mark.parametrize("name", ["episodes.csv", "run.json", "checkpoint.npz", "ticks"])
def test_nor_is_somebody_elses_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match=name):
        epochq.train("maze", out=tmp_path, resume=True)
    assert (tmp_path / name).read_text() == "mine"


def test_out_must_be_a_folder(tmp_path):
    (tmp_path / "file").touch()
    for out in (tmp_path / "file", tmp_path / "file/run"):
        with pytest.raises(BadInput, match="cannot keep a run"):
            epochq.train("maze", out=out)


def test_the_lock_keeps_others_out_until_the_run_ends(run):
    session = Session("maze", out=run, resume=True)
    with pytest.raises(BadInput, match="in use"):
        epochq.train("maze", out=run, resume=True)
    other = command("run", "maze", "--out", run, "--resume", cwd=run)
    assert (other.returncode, other.stderr) == (2, f"epochq: {run} is in use by another epochq process\n")
    session.execute_blocking()
    assert len(epochq.train("maze", 11, out=run, resume=True).episodes) == 11


def test_a_run_that_never_began_leaves_nothing(tmp_path):
    class Unplugged(Counter):
        async def open(self):
            raise OSError("unplugged")

    with pytest.raises(epochq.PlantFault):
        epochq.train(Unplugged(), out=tmp_path / "runs/one")
    assert not list(tmp_path.iterdir())


def test_any_flipped_bit_or_cut_is_noticed(run):
    path = run / "checkpoint.npz"
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for offset in [*range(60), *range(-60, 0), *rng.integers(len(whole), size=100)]:
        for spoil in (flip, lambda path, offset: path.write_bytes(whole[:offset])):
            path.write_bytes(whole)
            spoil(path, offset)
            with pytest.raises(Damaged):
                Checkpoint.read(path)


@pytest.mark.parametrize("spoil", [flip, lambda path: path.write_bytes(b""), lambda path: path.unlink()])
def test_a_damaged_checkpoint_falls_back_and_says_so(tmp_path, run, caplog, spoil):
    spoil(run / "checkpoint.npz")
    epochq.train("maze", 15, out=run, resume=True)
    assert "using the previous checkpoint, from episode 5" in caplog.text
    epochq.train("maze", 15, settings=SLIPPERY, out=tmp_path / "whole")
    assert fingerprint(run) == fingerprint(tmp_path / "whole")


def test_a_damaged_checkpoint_never_displaces_the_whole_one(run):
    flip(run / "checkpoint.npz")
    folder = RunFolder(run)
    folder.save(folder.checkpoint())
    assert len(Checkpoint.read(run / "checkpoint.previous.npz").history) == 5


def test_with_both_damaged_nothing_is_touched(run):
    flip(run / "checkpoint.npz")
    flip(run / "checkpoint.previous.npz")
    before = contents(run)
    with pytest.raises(BadInput, match="no other checkpoint"):
        epochq.train("maze", out=run, resume=True)
    assert contents(run) == before


@pytest.mark.parametrize("junk", [None, b"", b"\xff\xfe\x00", b"[]", b'{"format": "x"}', b"[" * 100_000])
def test_files_that_are_only_for_people_are_made_again(run, junk):
    before = [(run / name).read_bytes() for name in ("run.json", "episodes.csv")]
    for name in ("run.json", "episodes.csv"):
        (run / name).unlink() if junk is None else (run / name).write_bytes(junk)
    epochq.train("maze", out=run, resume=True)
    assert [(run / name).read_bytes() for name in ("run.json", "episodes.csv")] == before


@pytest.mark.parametrize("where", ["run.json", "checkpoint.npz"])
def test_a_newer_format_is_refused(run, where):
    folder = RunFolder(run)
    checkpoint = folder.checkpoint()
    checkpoint.manifest.format = 3
    folder.save_manifest(checkpoint.manifest) if where == "run.json" else folder.save(checkpoint)
    before = contents(run)
    for options in ({"out": run, "resume": True}, {"start_from": run}):
        with pytest.raises(BadInput, match=f"{where} has format 3, newer than this epochq's 2"):
            epochq.train("maze", **options)
    assert contents(run) == before


def test_a_live_run_can_be_read_at_any_moment(tmp_path, caplog):
    epochq.train(Counter(2), 1, realtime=True, settings={"log.max_mb": 0.002}, out=tmp_path)
    writer = threading.Thread(
        target=epochq.train, args=(Counter(2), 40), kwargs={"out": tmp_path, "resume": True}
    )
    writer.start()
    seen = []
    while writer.is_alive():
        saved = epochq.open_run(tmp_path)
        assert {e.outcome for e in saved.episodes} == {"truncated"}
        assert (np.diff(saved.ticks()["time"]) > 0).all()
        seen.append(len(saved.episodes))
    assert seen == sorted(seen)
    assert "previous checkpoint" not in caplog.text
