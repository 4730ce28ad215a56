"""kill -9 and a full disk. benchmarks/durability.py does much more of both."""

import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

import epochq
from tests.cli import COMMAND
from tests.cli import epochq as command
from tests.runs import SLIPPERY, Counter, crashing, fingerprint, flip, learning


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_crash_at_every_step_of_saving(tmp_path):
    out = tmp_path / "run"
    with crashing(out) as crashes:
        epochq.train("maze", 3, settings=SLIPPERY, out=out)
        (out / "checkpoint.npz").rename(out / "checkpoint.new")  # as between the two renames
        epochq.train("maze", 6, out=out, resume=True)
    assert len(crashes) > 20
    saved = [len(epochq.open_run(crash).episodes) for crash in crashes]
    assert saved == sorted(saved)
    for crash in crashes:
        epochq.train("maze", 6, settings=SLIPPERY, out=crash, resume=True)
        assert fingerprint(crash) == fingerprint(out)


def test_kill_under_the_virtual_clock(tmp_path):
    out = tmp_path / "run"
    arguments = ["run", "maze", "--set", "plant.slip=0.2", "--episodes", "100000000", "--out", out]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until((out / "checkpoint.previous.npz").exists)
            time.sleep(0.1)
        finally:
            process.kill()
    total = len(epochq.open_run(out).episodes) + 100
    assert total > 100
    epochq.train("maze", total, out=out, resume=True)
    epochq.train("maze", total, settings=SLIPPERY, out=tmp_path / "whole")
    assert fingerprint(out) == fingerprint(tmp_path / "whole")


def test_kill_under_the_real_clock(tmp_path):
    (tmp_path / "rig.py").write_text(
        "import epochq\n"
        "class Rig(epochq.Simulation):\n"
        "    spec = epochq.Spec(states=2, actions=2, rate_hz=200, max_steps=10**6)\n"
        "    def start(self): return 0\n"
        "    def step(self, action): return epochq.Step(1, 1.0, self.context.episodes != 2)\n"
    )
    out, plant = tmp_path / "run", f"{tmp_path}/rig.py:Rig"
    with subprocess.Popen(
        [*COMMAND, "run", plant, "--realtime", "--out", out], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(lambda: (out / "run.json").exists() and len(epochq.open_run(out).ticks()) > 30)
        finally:
            process.kill()
    logged = epochq.open_run(out).ticks()
    assert len((out / "episodes.csv").read_text().splitlines()) == 3
    shutil.copytree(out, tmp_path / "damaged")
    result = epochq.train(plant, 4, out=out, resume=True)
    assert [e.outcome for e in result.episodes] == ["terminated", "terminated", "fault", "terminated"]
    assert result.episodes[2].steps == result.episodes[2].reward == logged["step"][-1]
    assert result.timing.clock == "real"
    assert (epochq.open_run(out).ticks()[: len(logged)] == logged).all()

    flip(tmp_path / "damaged/checkpoint.npz")
    result = epochq.train(plant, 4, out=tmp_path / "damaged", resume=True)
    assert [e.outcome for e in result.episodes] == ["terminated", "fault", "fault", "terminated"]


def test_an_old_checkpoint_costs_no_real_tick(tmp_path):
    epochq.train(Counter(3), 1, realtime=True, out=tmp_path)
    old = (tmp_path / "checkpoint.npz").read_bytes()
    epochq.train(Counter(3), 5, out=tmp_path, resume=True)
    (tmp_path / "checkpoint.npz").write_bytes(old)
    with (tmp_path / "ticks/00000001.v2.bin").open("ab") as file:
        file.write(b"\xff" * 200)
    episodes = epochq.train(Counter(3), 5, out=tmp_path, resume=True).episodes
    assert [(e.steps, e.outcome) for e in episodes] == [(3, "truncated")] + [(3, "fault")] * 4
    assert len(epochq.open_run(tmp_path).ticks()) == 20


@pytest.mark.parametrize("limit", [1000, 200_000])
def test_a_full_disk_under_the_virtual_clock(tmp_path, limit):
    resource = pytest.importorskip("resource")
    epochq.train("maze", 1000, settings=SLIPPERY, out=tmp_path / "whole")
    done = command(
        *("run", "maze", "--set", "plant.slip=0.2", "--episodes", 1000, "--out", "run", "--json"),
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("epochq: cannot save the run in run: File too large")
    assert "Traceback" not in done.stderr and "episodes" in json.loads(done.stdout)
    epochq.train("maze", 1000, settings=SLIPPERY, out=tmp_path / "run", resume=True)
    assert fingerprint(tmp_path / "run") == fingerprint(tmp_path / "whole")


def test_a_filling_disk_stops_a_real_time_episode_and_keeps_its_learning(tmp_path, monkeypatch):
    class Filling(Counter):
        def step(self, action):
            if self.steps == 20:
                monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=90_000))
            return super().step(action)

    plant = Filling(10**6)
    with pytest.raises(epochq.StorageFault, match="the disk is full"):
        epochq.train(plant, 5, realtime=True, settings={"learner.name": "paper"}, out=tmp_path / "run")
    assert [(e.steps, e.outcome) for e in epochq.open_run(tmp_path / "run").episodes] == [
        (plant.steps, "truncated")
    ]
    assert any(learning(tmp_path / "run")["q"])
    settings = {"log.max_mb": 0, "loop.max_steps": 2}
    assert len(epochq.train(Filling(), 2, settings=settings, out=tmp_path / "run", resume=True).episodes) == 2
