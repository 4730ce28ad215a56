"""Runs that earlier releases wrote. See keep_runs.py before changing them."""

import csv
import shutil

import pytest

import epochq
from epochq.store.manifest import FORMAT
from tests.epochq.store.keep_runs import HERE
from tests.runs import learning


@pytest.mark.parametrize("learner", ["epoch", "paper"])
@pytest.mark.parametrize("version", [1])
def test_a_stored_run_opens_and_resumes(tmp_path, version, learner):
    stored = HERE / f"format{version}" / learner
    out = shutil.copytree(stored, tmp_path / "run")
    with (out / "episodes.csv").open() as file:
        steps = [int(row["steps"]) for row in csv.DictReader(file)]
    saved = epochq.open_run(out)
    assert [episode.steps for episode in saved.episodes] == steps
    assert len(saved.ticks()) == sum(steps) + 12
    assert [saved.policy(state) for state in (0, 3, 4)] == [2, 1, 1]

    epochq.train(HERE / "room.txt", out=out, resume=True)
    if version == FORMAT:
        assert learning(out) == learning(stored)
    episodes = epochq.train(HERE / "room.txt", 30, out=out, resume=True).episodes
    assert [episode.steps for episode in episodes[:12]] == steps
    assert max(episode.reward for episode in episodes[12:]) == pytest.approx(0.97)
    assert sum(episode.steps for episode in episodes[12:]) < 18 * 4


@pytest.mark.parametrize("version", [1])
def test_a_stored_continuous_run_opens_and_resumes(tmp_path, version):
    stored = HERE / f"format{version}" / "fitted"
    out = shutil.copytree(stored, tmp_path / "run")
    policy = epochq.open_run(out).policy
    assert (policy([0.3, 0, 0]), policy([-0.3, 0, 0])) == (0, 2)

    epochq.train("ballbeam", out=out, resume=True)
    if version == FORMAT:
        assert learning(out) == learning(stored)
    assert epochq.train("ballbeam", 3, out=out, resume=True).episodes[-1].reward > 50
