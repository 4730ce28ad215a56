"""A live run's folder is deleted, or held open by a reader as on Windows."""

import contextlib
import os
import shutil
import signal
import tempfile

import pytest

import epochq
from tests.runs import Counter, fingerprint, learning

PAPER = {"learner.name": "paper"}


class Meddling(Counter):
    """Does each of `deeds` in the second step of the episode of that number."""

    label = "Counter"

    def __init__(self, deeds=None, length=3):
        super().__init__(length)
        self.deeds = deeds or {}

    def step(self, action):
        if self.steps == 1:
            self.deeds.pop(self.context.episodes + 1, lambda: None)()
        return super().step(action)


def empty(folder):
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


@pytest.mark.parametrize("realtime", [False, True])
@pytest.mark.parametrize("remove", [shutil.rmtree, empty, lambda out: shutil.rmtree(out.parent)])
def test_a_deleted_folder_is_saved_again_whole(tmp_path, monkeypatch, caplog, realtime, remove):
    monkeypatch.setattr("epochq.store.episodes.MAX_RECENT", 2)
    out = tmp_path / "runs/run"
    epochq.train(Meddling(), 4, realtime=realtime, settings=PAPER, out=out)
    result = epochq.train(Meddling({6: lambda: remove(out)}), 8, out=out, resume=True)
    saved = epochq.open_run(out)
    assert saved.episodes == result.episodes and len(saved.episodes) == 8
    assert learning(out)["q"] == result._run.learner.q.tobytes()
    assert saved.ticks()["episode"].tolist() == [number for number in (5, 6, 7, 8) for _ in range(4)]
    assert (out / "run.json").exists() and len((out / "episodes.csv").read_text().splitlines()) == 9
    assert caplog.text.count("was deleted") == 1
    assert epochq.train(Meddling(), 9, out=out, resume=True).episodes[:7] == result.episodes[:7]


def test_ctrl_c_within_a_simulated_episode_saves_a_deleted_folder(tmp_path):
    def delete_and_interrupt():
        shutil.rmtree(tmp_path / "run")
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        epochq.train(Meddling({4: delete_and_interrupt}), 8, out=tmp_path / "run")
    assert len(epochq.open_run(tmp_path / "run").episodes) == 3


@pytest.mark.parametrize("usurper", ["a file", "another run"])
def test_a_folder_that_cannot_be_made_again_is_saved_elsewhere(tmp_path, monkeypatch, caplog, usurper):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    out = tmp_path / "run"
    epochq.train("maze", 2, out=tmp_path / "other")
    theirs = fingerprint(tmp_path / "other")

    def usurp():
        shutil.rmtree(out)
        out.touch() if usurper == "a file" else (tmp_path / "other").rename(out)

    with pytest.raises(epochq.StorageFault) as raised:
        epochq.train(Meddling({3: usurp}), 3, out=out)
    (elsewhere,) = tmp_path.glob("epochq-*")
    assert "--resume" not in str(raised.value) and str(elsewhere) in caplog.text
    assert len(epochq.train(Meddling(), 4, out=elsewhere, resume=True).episodes) == 4
    assert usurper == "a file" or fingerprint(out) == theirs


def test_resume_says_when_there_is_nothing_to_resume(tmp_path, caplog):
    epochq.train(Counter(), 1, out=tmp_path, resume=True)
    assert "no run to resume: starting a new one" in caplog.text


@pytest.fixture
def hold(monkeypatch):
    """Opens files for reading. Until they are closed, they cannot be renamed, renamed over or deleted."""
    readers = []

    def refusing(call):
        def refuse_or_call(*paths, **options):
            if {str(path) for path in paths} & {str(file.name) for file in readers if not file.closed}:
                raise PermissionError(13, "The file is being used by another process")
            return call(*paths, **options)

        return refuse_or_call

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    with contextlib.ExitStack() as opened:

        def open_all(paths):
            readers.extend(opened.enter_context(path.open("rb")) for path in paths if path.is_file())

        open_all.release = opened.close
        yield open_all


@pytest.mark.parametrize("pattern", ["checkpoint.npz", "checkpoint.previous.npz", "ticks/*", "**/*"])
def test_a_reader_that_holds_files_open_costs_nothing(tmp_path, hold, pattern):
    seen = []

    def read():
        seen.append(len(epochq.open_run(tmp_path).episodes))
        hold(tmp_path.glob(pattern))

    plant, settings = Meddling(dict.fromkeys(range(2, 9), read)), {"log.max_mb": 0.0005}
    epochq.train(plant, 8, realtime=True, settings=settings, out=tmp_path)
    assert seen == [1, 2, 3, 4, 5, 6, 7]
    epochq.train(Meddling(), 9, out=tmp_path, resume=True)
    assert [episode.outcome for episode in epochq.open_run(tmp_path).episodes] == ["truncated"] * 9

    hold.release()
    epochq.train(Meddling(), 10, out=tmp_path, resume=True)
    assert {path.name for path in tmp_path.glob("checkpoint*")} == {
        "checkpoint.npz",
        "checkpoint.previous.npz",
    }
    assert sum(path.stat().st_size for path in tmp_path.glob("ticks/*")) <= 500
    assert epochq.open_run(tmp_path).ticks()["episode"][-1] == 10


def test_a_resume_cuts_ticks_that_a_reader_holds(tmp_path, hold):
    settings = {"log.max_mb": 0.01}
    epochq.train(Counter(), 2, settings=settings, out=tmp_path / "run")
    early = (tmp_path / "run/checkpoint.npz").read_bytes()
    epochq.train(Counter(), 12, out=tmp_path / "run", resume=True)
    whole = fingerprint(tmp_path / "run")
    (tmp_path / "run/checkpoint.npz").write_bytes(early)
    hold(tmp_path.glob("run/ticks/*"))
    epochq.train(Counter(), 12, out=tmp_path / "run", resume=True)
    assert fingerprint(tmp_path / "run") == whole
