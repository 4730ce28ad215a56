"""What the loop gives a learner, and what it does when one goes wrong."""

import asyncio
import logging
import math
import time

import numpy as np
import pytest

import epochq
from epochq.controller.loop import Run
from epochq.controller.plant import MAX_ACTUATORS, MAX_SENSORS
from epochq.controller.ticks import BY_VALUE, MIN_CAPACITY, NO_ACTION
from epochq.drivers import device
from tests.cli import epochq as command
from tests.controller.test_loop import Motor
from tests.runs import Counter

SOURCE = """
import epochq

class Faulty(epochq.TableLearner):
    class Options(epochq.Settings):
        where: str = ""

    episodes = 0

    def trip(self, here):
        if here == self.options.where and self.episodes >= 2:
            raise ZeroDivisionError("bad sum")
        return 0

    def begin(self, observation):
        return self.trip("begin")

    def step(self, action, reward, observation, terminated, learn):
        self.q[0, 1] += 1
        return self.trip("step")

    def absorb(self, ticks):
        self.trip("absorb")

    def end_episode(self, outcome):
        self.episodes += 1
        self.trip("end_episode")

    def sweep(self):
        return self.trip("sweep")

    def policy(self):
        return self.trip("policy") or super().policy()

    def save(self):
        return self.trip("save") or super().save()
"""


class Scripted(epochq.TableLearner):
    """Chooses whatever `choose` returns, and keeps the ticks that it is given."""

    def __init__(self, spec, choose=lambda: 0):
        super().__init__(spec, None, 0)
        self.choose, self.batches = choose, []

    def begin(self, observation):
        return 1

    def step(self, action, reward, observation, terminated, learn):
        return self.choose()

    def absorb(self, ticks):
        self.batches.append(ticks.copy())


class Valve(epochq.Simulation):
    spec = epochq.Spec(
        actions=2,
        sensors=(epochq.Sensor("flow", 0, 1),),
        action_values=((0.0,), (1.0,)),
        actuator_ranges=((0.0, 1.0),),
        max_steps=2,
    )

    def start(self):
        return [0.0]

    def step(self, action):
        return epochq.Step(self.spec.command(action), 1.0)


def play(plant, learner, episodes=1, **options):
    run = Run(plant, learner, **options)
    asyncio.run(run.until(episodes))
    return run


@pytest.mark.parametrize("where", ["begin", "step", "absorb", "end_episode", "sweep", "policy", "save"])
@pytest.mark.parametrize("hardware", [False, True])
def test_a_learners_error_is_named_and_the_run_is_kept(tmp_path, where, hardware):
    (tmp_path / "mine.py").write_text(SOURCE)
    plant, out = Motor() if hardware else Counter(), tmp_path / "run"
    settings = {"learner.name": f"{tmp_path}/mine.py:Faulty", "learner.where": where}
    message = rf"^the learner Faulty raised ZeroDivisionError in {where} \(mine.py:\d+\): bad sum$"
    with pytest.raises(epochq.LearnerFault, match=message) as raised:
        epochq.train(plant, 4, settings=settings, out=out)
    assert not hardware or (not plant.running and plant.calls[-1] == "close")
    if where == "save":
        assert len(epochq.open_run(out).episodes) == hardware
    else:
        assert len(epochq.open_run(out).episodes) == len(raised.value.result.episodes) >= 2
        assert np.load(out / "checkpoint.npz")["learner.q"][0, 1] >= 10


def test_the_command_tells_a_learners_error_in_one_line(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    settings = ("learner.name=mine.py:Faulty", "learner.where=policy", "loop.max_steps=5")
    done = command("run", "maze", "--episodes=3", *(f"--set={it}" for it in settings), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("bad sum")) == (1, 1)
    assert done.stderr.splitlines()[-1].startswith("epochq: the learner Faulty raised ZeroDivisionError")


@pytest.mark.parametrize("action", [2, -1, None, 0.5, [0.5], (), (1.5,), (math.nan,), (0.5, 0.5), ("a",)])
def test_an_impossible_action_never_reaches_the_plant(action):
    with pytest.raises(epochq.LearnerFault, match="Scripted chose an impossible action"):
        play(Valve(), Scripted(Valve.spec, lambda: action))


def test_a_hung_learner_is_not_taken_for_the_plant():
    plant = Motor()
    with pytest.raises(epochq.LearnerFault, match="Scripted hung: step"):
        play(plant, Scripted(plant.spec, lambda: time.sleep(100)), realtime=True, hang_s=0.3)
    assert not plant.running


def test_ticks_hold_the_actuators_values():
    (ticks,) = play(Valve(), Scripted(Valve.spec, lambda: (0.25,))).learner.batches
    assert ticks["action"].tolist() == [1, BY_VALUE, NO_ACTION]
    assert ticks["applied"].tolist() == [NO_ACTION, 1, BY_VALUE]
    assert ticks["command"].tolist() == [[1.0], [0.25], [0.0]]
    assert ticks["applied_command"].tolist() == ticks["readings"].tolist() == [[0.0], [1.0], [0.25]]


@pytest.mark.parametrize("name", ["epoch", "paper"])
def test_a_simulated_episode_longer_than_the_ring_loses_nothing(monkeypatch, name):
    monkeypatch.setattr("epochq.controller.ticks._MAX_BYTES", 0)
    steps = 2 * MIN_CAPACITY + 77
    assert (
        epochq.train(Counter(steps), 2, settings={"learner.name": name})._run.learner.counts.tries.sum()
        == 2 * steps
    )


def test_of_a_real_episode_longer_than_the_ring_the_latest_ticks_come(monkeypatch):
    monkeypatch.setattr("epochq.controller.ticks._MAX_BYTES", 0)
    monkeypatch.setattr("epochq.controller.ticks.MIN_CAPACITY", 16)
    plant = Counter(50)
    (ticks,) = play(plant, Scripted(plant.spec), realtime=True).learner.batches
    assert ticks["step"].tolist() == list(range(35, 51))


def test_the_plant_is_not_reset_until_the_learner_is_ready(caplog):
    class Slow(Scripted):
        slices = 0

        def end_episode(self, outcome):
            self.ready, self.slices = False, 0

        def sweep(self):
            time.sleep(0.001)
            self.slices += 1
            self.ready = self.ready or self.slices > 100
            return not self.ready

    caplog.set_level(logging.INFO, "epochq")
    learner, found = Slow(Motor.spec), []
    play(Motor(reset=lambda: found.append(learner.ready)), learner, 2, realtime=True, min_reset_s=0)
    assert found == [True]
    assert caplog.text.count("stays stopped") == 1


def test_learning_and_the_wire_have_the_same_limits():
    assert (MAX_SENSORS, MAX_ACTUATORS) == (device.MAX_SENSORS, device.MAX_ACTUATORS)
