"""--resume, --from and --frozen."""

import json
import signal

import numpy as np
import pytest

import epochq
from epochq import BadInput
from epochq.controller.errors import Stopped
from epochq.controller.observer import Observer
from epochq.plants.physics.cartpole import CartPole
from epochq.session import Session
from epochq.store import episodes, recorder
from tests.runs import SLIPPERY, Counter, contents, fingerprint, flip, learning

PAPER = {"learner.name": "paper"}
RUNS = {
    "slip": ("maze", SLIPPERY),
    "paper": ("maze", SLIPPERY | PAPER),
    "blocking": ("blocking", {"plant.change_after": 500}),
    "paper-shortcut": ("shortcut", {"plant.change_after": 2000} | PAPER),
    "gym": ("gym:FrozenLake-v1", {}),
    "cartpole": ("cartpole", {"plant.noise": 1, "plant.delay": 1, "loop.max_steps": 200}),
    "gym-cartpole": ("gym:CartPole-v1", {"loop.max_steps": 100}),
    "paper-gym": ("gym:CartPole-v1", PAPER),
    "paper-rover": ("rover", PAPER),
    "paper-ballbeam": ("ballbeam", PAPER | {"loop.rate_hz": 25}),
    "paper-cartpole": ("cartpole", {"plant.noise": 1, "plant.delay": 1, "task.preset": "barto"} | PAPER),
}


class Interrupt(Observer):
    """Ctrl-C, at the first chance after `episodes`."""

    def __init__(self, episodes):
        self.episodes = episodes

    def episode_ended(self, run):
        if len(run.episodes) == self.episodes:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("plant", "settings"), RUNS.values(), ids=RUNS)
def test_a_run_in_pieces_equals_the_run_in_one(tmp_path, plant, settings):
    whole, pieces = tmp_path / "whole", tmp_path / "pieces"
    epochq.train(plant, 16, 7, settings=settings, out=whole)
    epochq.train(plant, 2, 7, settings=settings, out=pieces, resume=True)
    epochq.train(plant, 3, out=pieces, resume=True)
    session = Session(plant, episodes=16, settings=settings, out=pieces, resume=True)
    session.run.observers.append(Interrupt(9))
    with pytest.raises(Stopped):
        session.execute_blocking()
    assert len(epochq.open_run(pieces).episodes) < 16
    assert len(epochq.train(plant, out=pieces, resume=True).episodes) == 16
    assert fingerprint(pieces) == fingerprint(whole)


def test_a_checkpoint_from_the_middle_of_a_sweep_resumes_exactly(tmp_path, monkeypatch):
    (tmp_path / "hall.txt").write_text("S" + "." * 39 + "\n" + ("." * 40 + "\n") * 38 + "." * 39 + "G\n")
    monkeypatch.setattr("epochq.controller.sweeper._SECONDS_PER_PAUSE", 0)
    monkeypatch.setattr(recorder, "_VIRTUAL_CHECKPOINT_S", 0)
    monkeypatch.setattr(recorder, "_WORK_PER_SAVE", 0)

    class Crash(Observer):
        pauses = 0

        def paused(self, run):
            self.pauses += len(run.episodes) == 2 and run.resumable
            if self.pauses == 2:
                run.observers[0].finished = lambda *_: None
                raise SystemExit

    session = Session(tmp_path / "hall.txt", episodes=4, settings=SLIPPERY, out=tmp_path / "cut")
    session.run.observers.append(Crash())
    with pytest.raises(SystemExit):
        session.execute_blocking()
    assert epochq.open_run(tmp_path / "cut").episodes[-1].sweep_s == 0
    monkeypatch.undo()
    epochq.train(tmp_path / "hall.txt", out=tmp_path / "cut", resume=True)
    epochq.train(tmp_path / "hall.txt", 4, settings=SLIPPERY, out=tmp_path / "whole")
    assert fingerprint(tmp_path / "cut") == fingerprint(tmp_path / "whole")


def test_ctrl_c_within_an_episode_says_what_is_saved(tmp_path, monkeypatch, caplog):
    class Interrupted(Counter):
        def step(self, action):
            if (self.context.episodes, self.steps) == (3, 10):
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    monkeypatch.setattr(recorder, "_VIRTUAL_CHECKPOINT_S", 1000)
    plant = Interrupted(10_000)
    plant.label = "Counter"
    with pytest.raises(KeyboardInterrupt):
        epochq.train(plant, 5, out=tmp_path / "cut")
    assert "saved up to episode 0" in caplog.text
    epochq.train(Counter(10_000), out=tmp_path / "cut", resume=True)
    epochq.train(Counter(10_000), 5, out=tmp_path / "whole")
    assert fingerprint(tmp_path / "cut") == fingerprint(tmp_path / "whole")


def test_a_failed_reset_loses_no_episode(tmp_path):
    class Jams(Counter):
        jam_at = None

        def start(self):
            super().start()
            first = int(self.context.rng.integers(8))
            if self.context.episodes == self.jam_at:
                raise RuntimeError("jammed")
            return first

    jamming = Jams()
    jamming.jam_at = 6
    with pytest.raises(epochq.PlantFault, match="jammed"):
        epochq.train(jamming, 10, out=tmp_path / "a")
    assert len(epochq.open_run(tmp_path / "a").episodes) == 6
    epochq.train(Jams(), out=tmp_path / "a", resume=True)
    epochq.train(Jams(), 10, out=tmp_path / "b")
    assert fingerprint(tmp_path / "a") == fingerprint(tmp_path / "b")


def test_old_episodes_move_to_the_archive(tmp_path, monkeypatch):
    whole = epochq.train("maze", 40, settings=SLIPPERY)
    monkeypatch.setattr(episodes, "MAX_RECENT", 5)
    for total in (3, 12, 14, 30):
        epochq.train("maze", total, settings=SLIPPERY, out=tmp_path, resume=True)
    flip(tmp_path / "checkpoint.npz")  # the previous one knows less of the archive
    resumed = epochq.train("maze", 40, out=tmp_path, resume=True)
    assert len(np.load(tmp_path / "checkpoint.npz")["episodes"]) == 1
    assert epochq.open_run(tmp_path).episodes == resumed.episodes
    assert [e.steps for e in resumed.episodes] == [e.steps for e in whole.episodes]

    flip(tmp_path / "episodes.bin")
    with pytest.raises(BadInput, match=r"episodes\.bin is damaged; --from"):
        epochq.train("maze", 50, out=tmp_path, resume=True)
    assert epochq.train("maze", 1, start_from=tmp_path, frozen=True).episodes[0].steps < 20


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    out = tmp_path_factory.mktemp("cartpole")
    settings = {"task.sensors.angle.bins": 6, "plant.force": 12, "learner.gamma": 0.9} | PAPER
    epochq.train("cartpole", 3, 1, settings=settings, out=out)
    return out


@pytest.mark.parametrize(
    ("plant", "options", "message"),
    [
        ("maze", {}, "the plant was cartpole and is now maze"),
        (Counter(), {}, "the plant was cartpole and is now Counter"),
        ("cartpole", {"seed": 2}, "the seed was 1 and is now 2"),
        ("cartpole", {"settings": {"learner.name": "q"}}, "the learner was paper and is now q"),
        ("cartpole", {"settings": {"task.sensors.angle.bins": 7}}, "angle bins was 6 and is now 7"),
        ("cartpole", {"settings": {"learner.gamma": 0.8}}, "learner.gamma was 0.9 and is now 0.8"),
        ("cartpole", {"settings": {"plant.pole_mass": 0.2}}, "plant.pole_mass was 0.1 and is now 0.2"),
        ("cartpole", {"settings": {"loop.rate_hz": 100}}, "rate_hz was 50.0 and is now 100.0"),
        ("cartpole", {"settings": {"task.preset": "barto"}}, "task.preset was unset and is now barto"),
        ("cartpole", {"link": "serial:nowhere"}, "it was simulated"),
    ],
)
def test_a_different_run_is_refused_and_nothing_changes(cartpole, plant, options, message):
    before = contents(cartpole)
    with pytest.raises(BadInput, match=message):
        epochq.train(plant, 9, out=cartpole, resume=True, **options)
    assert contents(cartpole) == before


def test_settings_come_back_and_may_be_repeated(tmp_path):
    settings = {"loop.max_steps": 30, "learner.epsilon": 0.3, "log.max_mb": 0, "plant.step_cost": 1}
    epochq.train("maze", 2, settings=settings, out=tmp_path)
    repeated = {"plant.slip": 0, "learner.gamma": 0.99, "learner.name": "EPOCH"}
    result = epochq.train("Maze", 4, settings=repeated, out=tmp_path, resume=True)
    assert [(e.steps, e.reward) for e in result.episodes] == [(30, -30.0)] * 4
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["learner"]["epsilon"] == 0.3
    assert not (tmp_path / "ticks").exists()


@pytest.mark.parametrize(
    ("plant", "settings", "message"),
    [
        ("maze", {}, "the plant was cartpole and is now maze"),
        ("cartpole", {}, "angle bins was 6 and is now"),
        ("cartpole", {"learner.name": "q"}, "the learner was paper and is now q"),
    ],
)
def test_learning_that_does_not_fit_is_refused(tmp_path, cartpole, plant, settings, message):
    with pytest.raises(BadInput, match=message):
        epochq.train(plant, settings=settings, start_from=cartpole, out=tmp_path / "new/run")
    assert not list(tmp_path.iterdir())


def test_a_map_is_known_by_what_it_holds(tmp_path):
    for name, text in (("a.txt", "S..\n..G\n"), ("renamed.txt", "S..\n..G\n")):
        (tmp_path / name).write_text(text)
    epochq.train(tmp_path / "a.txt", 10, out=tmp_path / "run")
    assert epochq.train(tmp_path / "renamed.txt", 1, start_from=tmp_path / "run").episodes[0].steps == 3
    (tmp_path / "a.txt").write_text("S#.\n..G\n")
    with pytest.raises(BadInput, match="map checksum was"):
        epochq.train(tmp_path / "a.txt", 20, out=tmp_path / "run", resume=True)


def test_from_starts_a_new_run_and_is_passed_over_on_resume(tmp_path):
    epochq.train("maze", 30, out=tmp_path / "first")
    before = contents(tmp_path / "first")
    for total in (2, 4):
        result = epochq.train(
            "maze", total, start_from=tmp_path / "first", out=tmp_path / "next", resume=True
        )
    assert [e.steps for e in result.episodes] == [14] * 4
    assert contents(tmp_path / "first") == before
    assert epochq.open_run(tmp_path / "next").manifest.started_from == "first"


@pytest.mark.parametrize("settings", [{"learner.epsilon": 0.5}, PAPER])
def test_frozen_follows_the_policy_and_learns_nothing(tmp_path, settings):
    first, frozen = tmp_path / "first", tmp_path / "frozen"
    policy = epochq.train("maze", 30, settings=settings | SLIPPERY, out=first).policy
    learned = learning(first)
    epochq.train("maze", 2, settings=SLIPPERY, start_from=first, frozen=True, out=frozen)
    epochq.train("maze", 4, out=frozen, resume=True)
    ticks = epochq.open_run(frozen).ticks()
    acted = ticks[ticks["action"] >= 0]
    assert acted["action"].tolist() == [policy(int(state)) for state in acted["readings"][:, 0]]
    assert learning(frozen) == learned

    epochq.train("maze", 33, out=first, resume=True, frozen=True)
    assert learning(first) == learned
    epochq.train("maze", 36, out=first, resume=True)
    assert learning(first) != learned


def test_frozen_needs_something_learned():
    with pytest.raises(BadInput, match="--frozen needs"):
        epochq.train("maze", frozen=True)


def test_secrets_and_objects_are_not_stored_and_are_asked_for_again(tmp_path):
    source = "from tests.runs import Counter\ndef Rig(password, hub, gains, length): return Counter(length)\n"
    (tmp_path / "rig.py").write_text(source)
    plant, out = f"{tmp_path}/rig.py:Rig", tmp_path / "run"
    again = {"plant.password": "hunter2", "plant.hub": "mqtt://me:hunter2@hub/x", "plant.gains": np.ones(2)}
    epochq.train(plant, 1, settings=again | {"plant.length": 3}, out=out)
    assert not [name for name, data in contents(out).items() if b"hunter2" in data]
    for key in again:
        with pytest.raises(BadInput, match=f"{key}: is not stored"):
            epochq.train(
                plant, 2, settings={k: v for k, v in again.items() if k != key}, out=out, resume=True
            )
    assert epochq.train(plant, 2, settings=again, out=out, resume=True).episodes[1].steps == 3


def test_another_runs_folder_cannot_name_code_to_run(tmp_path):
    source = "from controller.tabular.paper import PaperLearner\nclass Mine(PaperLearner): pass\n"
    (tmp_path / "mine.py").write_text(source)
    named = {"learner.name": f"{tmp_path}/mine.py:Mine"}
    epochq.train("maze", 1, settings=named, out=tmp_path / "run")
    with pytest.raises(BadInput, match="learned by Mine"):
        epochq.train("maze", 1, start_from=tmp_path / "run")
    assert len(epochq.train("maze", 1, settings=named, start_from=tmp_path / "run").episodes) == 1
    assert len(epochq.train("maze", 2, out=tmp_path / "run", resume=True).episodes) == 2


def test_new_defaults_do_not_change_a_run_halfway(tmp_path, monkeypatch):
    epochq.train("cartpole", 6, settings=PAPER, out=tmp_path / "whole")
    epochq.train("cartpole", 3, settings=PAPER, out=tmp_path / "halves")
    monkeypatch.setitem(CartPole.task["sensors"]["angle"], "bins", 4)
    monkeypatch.setitem(CartPole.task["sensors"]["angle"], "limits", [-0.1, 0.1])
    epochq.train("cartpole", 6, out=tmp_path / "halves", resume=True)
    assert fingerprint(tmp_path / "halves") == fingerprint(tmp_path / "whole")
