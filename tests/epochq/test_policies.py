"""Policies that are not tables, and whether a policy has learned anything."""

import numpy as np
import pytest

import epochq
from epochq.commands.export import export
from epochq.export.header import _WRITERS
from epochq.plot.page import draw_page
from epochq.store.policies import KINDS
from tests.controller.test_learner_contract import Valve
from tests.epochq.store.keep_runs import LEARNERS, ROOM
from tests.runs import Counter

SENSORS = 16


class Smoothed(epochq.Policy):
    """Pushes against the mean of the last two readings of sensor 11."""

    kind = "smoothed"

    def __init__(self, gain):
        self.gain, self.last = gain, None

    def reset(self):
        self.last = None

    def act(self, observation, applied=None, trusted=True):
        now = observation[11]
        mean, self.last = now if self.last is None else (now + self.last) / 2, now
        return (float(np.clip(-self.gain[0] * mean - 0.1 * observation[4], -1, 1)),)

    def arrays(self):
        return {"gain": self.gain}

    @classmethod
    def from_arrays(cls, arrays):
        return cls(arrays["gain"])


class Tuner(epochq.Learner):
    def __init__(self, spec, options, seed):
        super().__init__(spec, options, seed)
        self.gain = np.zeros(1)

    def begin(self, observation):
        return 0

    def step(self, action, reward, observation, terminated, learn):
        return (0.5,)

    def end_episode(self, outcome):
        self.gain += 0.25

    def policy(self):
        return Smoothed(self.gain.copy())

    def save(self):
        return {"gain": self.gain.copy()}

    def load(self, saved):
        self.gain = saved["gain"].copy()


class Panel(epochq.Simulation):
    spec = epochq.Spec(
        actions=2,
        sensors=tuple(epochq.Sensor(f"s{index}") for index in range(SENSORS)),
        action_values=((-1.0,), (1.0,)),
        actuator_ranges=((-1.0, 1.0),),
        max_steps=3,
    )

    def start(self):
        self.level = 1.0
        return reading(self.level)

    def step(self, action):
        self.level += self.spec.command(action)[0]
        return epochq.Step(reading(self.level), -abs(self.level))


def reading(level):
    return [level if index == 11 else 0.0 for index in range(SENSORS)]


TUNER = {"learner.name": f"{__file__}:Tuner"}


def panels(out):
    return {axes.get_title("left"): axes for axes in draw_page(epochq.open_run(out)).get_axes()}


def test_a_users_own_policy_saves_resumes_and_exports_what_it_can(tmp_path):
    out = tmp_path / "run"
    epochq.train(Panel(), 1, settings=TUNER, out=out)
    policy = epochq.train(Panel(), 2, out=out, resume=True).policy
    assert [policy(reading(1.0)), policy(reading(0.0))] == [(-0.5,), (-0.25,)]
    frozen = epochq.train(Panel(), 2, settings=TUNER, start_from=out, frozen=True).episodes
    assert [episode.reward for episode in frozen] == [-(0.5 + 0.125 + 0.03125)] * 2

    for name in ("a.csv", "a.npz", "a.mcap"):
        export(out, tmp_path / name)
    arrays = np.load(tmp_path / "a.npz")
    assert (arrays["policy.gain"].tolist(), arrays["command_u0"][:4].tolist()) == ([0.5], [-1, 0.5, 0.5, 0])
    assert "own code" in panels(out)["Policy"].texts[0].get_text()
    with pytest.raises(epochq.BadInput, match="cannot be written as C"):
        export(out, tmp_path / "a.h")
    with pytest.raises(epochq.BadInput, match="own code"):
        epochq.open_run(out).policy(reading(1.0))


def test_a_listed_kind_is_stored_drawn_and_given_to_its_own_writer(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "smoothed", f"{__name__}:Smoothed")
    monkeypatch.setitem(_WRITERS, "smoothed", lambda run, shared: (f"{shared['NAME']} {run.policy.gain}", ""))
    monkeypatch.setattr(
        "epochq.session.make_learner", lambda _, spec, seed: Tuner(spec, epochq.Settings(), seed)
    )
    epochq.train(Panel(), 2, out=tmp_path / "run")
    policy = epochq.open_run(tmp_path / "run").policy
    assert [policy(reading(1.0)), policy(reading(0.0))] == [(-0.5,), (-0.25,)]
    drawn = panels(tmp_path / "run")["Policy"]
    assert (drawn.get_xlabel(), drawn.get_ylabel()) == ("s4", "s11")
    export(tmp_path / "run", tmp_path / "mine.npz")  # 16 sensors make too large a table
    assert [name for name in np.load(tmp_path / "mine.npz") if "policy" in name] == ["policy.gain"]
    export(tmp_path / "run", tmp_path / "mine.h")
    assert (tmp_path / "mine.h").read_text() == "MINE [0.5]"


def test_with_actuator_ranges_a_table_answers_in_values(tmp_path):
    result = epochq.train(Valve(), 1, settings={"learner.name": "q", "learner.epsilon": 0}, out=tmp_path)
    best = Valve.spec.action_values[result.policy.act([0.0])]
    assert result.policy([0.0]) == epochq.open_run(tmp_path).policy([0.0]) == best
    assert len(result.policy.actions) == len(result.policy.values) == len(result.policy.edges[0]) + 1


@pytest.mark.parametrize("name", LEARNERS.split())
def test_a_policy_has_learned_once_a_reward_has_told_actions_apart(tmp_path, name):
    lost = {"learner.name": name, "loop.max_steps": 3}
    for episodes in (0, 2):
        assert not epochq.train(
            "maze", episodes, settings=lost, out=tmp_path / "run", resume=True
        ).policy.learned
        with pytest.raises(epochq.BadInput, match="learned nothing"):
            export(tmp_path / "run", tmp_path / "policy.h")
    assert not list(tmp_path.glob("*.h"))
    assert not epochq.train("cartpole", 0, settings={"learner.name": name}).policy.learned
    assert epochq.train(ROOM, 3, settings={"learner.name": name}).policy.learned


@pytest.mark.parametrize("name", LEARNERS.split())
def test_a_policy_may_learn_that_action_0_is_best_everywhere(tmp_path, name):
    class Costly(Counter):
        def step(self, action):
            return epochq.Step(0, -1.0 * action)

    epochq.train(Costly(50), 3, settings={"learner.name": name}, out=tmp_path)
    policy = epochq.open_run(tmp_path).policy
    assert policy.learned and not policy.actions.any()
