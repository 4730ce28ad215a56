import math

import numpy as np
import pytest

import epochq
from epochq.catalog import LEARNERS, make_learner
from epochq.config import load_config
from epochq.controller.errors import BadInput, PlantFault
from epochq.plants.task import Task
from tests.runs import fingerprint

TANK = {
    "sensors": {"level": {"range": [0, 1]}, "tilt": {"limits": [-1, 1]}, "error": {}},
    "actuators": ["pump"],
    "actions": {"off": 0, "on": 1},
    "reward": "mine.py:reward",
}


def write(folder, body):
    source = (
        f"import math\nimport numpy as np\ncalls = []\ndef reward(s, a):\n    calls.append(1)\n    {body}\n"
    )
    (folder / "mine.py").write_text(source)


def tank(folder, body, **changes):
    write(folder, body)
    return Task(TANK | changes, folder)


def test_a_function_sees_names_and_may_end_the_episode(tmp_path):
    task = tank(tmp_path, "return s['level'] + a['pump'] + 9, s['error'] > 90")
    assert task.judge([0.25, 0.0, 0.0], (0.5,)) == (9.75, False)
    rewards, ends = task.spec.judge(np.array([[0.25, 0, 100], [0, 0, 0]]), (-0.5,))
    assert (rewards.tolist(), ends.tolist()) == ([8.75, 8.5], [True, False])


@pytest.mark.parametrize(
    "body",
    [
        "return 0",
        "return -1",
        "return 1 - abs(s['error'])",
        "return -1e9 * s['error'] ** 2",
        "return 1e6 * (abs(s['tilt']) >= 1)",
        "return -abs(s['error']), abs(s['tilt']) >= 1",
    ],
)
def test_failing_is_worse_than_the_worst_tick_for_ever(tmp_path, body):
    task, bad, failing = tank(tmp_path, body), [0.5, 0.0, 5000.0], [0.5, 1.5, 0.0]
    (worst, charge), ends = task.spec.judge(np.array([bad, failing]), (0,))
    assert ends.tolist() == [False, True] and charge < worst / (1 - 0.999)
    assert task.judge(bad, (0,)) == (worst, False)
    assert task.judge(failing, (0,)) == (charge, True)


def test_the_charge_outlasts_the_learners_discount(tmp_path):
    write(tmp_path, "return -1")
    config = load_config(
        "cartpole", {"task.reward": f"{tmp_path}/mine.py:reward", "learner": {"name": "q", "gamma": 0.99999}}
    )
    make_learner(config, config.rig.task.spec, 0)
    assert config.rig.task.judge([3.0, 0, 0, 0], (1,))[0] < -100_000


def test_a_charge_that_the_user_sets_is_kept(tmp_path):
    assert tank(tmp_path, "return -1", failure_reward=-7).judge([0.5, 2, 0], (0,)) == (-7, True)


SLIDE = """
class Slide:
    def reset(self, rng): self.place = 0.0
    def advance(self, actuators, dt): self.place += 20 * actuators["motor"] * dt
    def read(self): return {"place": self.place, "error": 400 + 100 * abs(self.place)}

class Axis:
    def reset(self, rng): self.place = rng.uniform(-300, 300)
    def advance(self, actuators, dt): self.place += 500 * actuators["motor"] * dt
    def read(self): return {"place": self.place, "error": self.place - 100}
"""
SLIDE_TASK = """
plant.physics = "slide.py:Slide"
[task]
sensors = { place = { limits = [-1, 1], bins = 5 }, error = {} }
actuators = ["motor"]
actions = { left = -1, rest = 0, right = 1 }
reward = "mine.py:reward"
max_steps = 50
"""


@pytest.fixture
def slide(tmp_path):
    write(tmp_path, "return 1 - abs(s['error'])")
    (tmp_path / "slide.py").write_text(SLIDE)
    (tmp_path / "slide.toml").write_text(SLIDE_TASK)
    return tmp_path / "slide.toml"


@pytest.mark.parametrize("learner", [name for name in LEARNERS.built_in if name not in ("epoch", "pid")])
def test_no_table_learner_hits_the_limit_on_purpose(tmp_path, slide, learner):
    epochq.train(slide, 100, settings={"learner.name": learner}, out=tmp_path / "a")
    (episode,) = epochq.train(slide, 1, start_from=tmp_path / "a", frozen=True).episodes
    assert episode.outcome == "truncated"


def test_epoch_does_not_hit_the_limit_on_purpose(slide):
    axis = {"plant.physics": "slide.py:Axis", "task.sensors.place": {"limits": [-400, 400], "bins": None}}
    episodes = epochq.train(slide, 12, settings=axis | {"task.max_steps": 200}).episodes
    assert [episode.outcome for episode in episodes[4:]] == ["truncated"] * 8


def test_a_resumed_run_remembers_the_worst_reward(tmp_path, slide):
    write(tmp_path, "return -1e4 if s['error'] > 9 and s['place'] > 0.5 else -1")
    settings = {"learner.name": "q", "learner.epsilon": 1}
    epochq.train(slide, 8, settings=settings, out=tmp_path / "whole")
    for total in range(1, 9):
        epochq.train(slide, total, settings=settings, out=tmp_path / "pieces", resume=True)
    assert fingerprint(tmp_path / "pieces") == fingerprint(tmp_path / "whole")


@pytest.mark.parametrize("root", ["math.sqrt(s['level'])", "np.sqrt(s['level'])", "s['level'] ** 0.5"])
def test_a_reading_outside_its_range_is_judged_at_the_edge(tmp_path, root):
    task = tank(tmp_path, f"return {root}")
    with np.errstate(invalid="ignore"):
        assert task.judge([-0.001, 0.0, 0.0], (0,)) == (0.0, False)
    rows = np.array([[level, 0, 0] for level in (-3, 0.25, 4, math.nan, -math.inf)])
    rewards, ends = task.spec.judge(rows, (0,))
    assert rewards.tolist() == [0, 0.5, 2, 0, 0] and not ends.any()


def test_where_even_the_edge_has_no_reward_it_gets_the_worst(tmp_path):
    task = tank(tmp_path, "return math.log(s['level'])")
    reward, ended = task.judge([-0.001, 0.0, 0.0], (0,))
    assert -12 < reward < -5 and not ended
    assert task.spec.judge(np.empty((0, 3)), (0,))[0].shape == (0,)


@pytest.mark.parametrize(
    ("body", "at_once"),
    [
        ("return 1 - abs(s['error']) - 0.1 * a['pump'] ** 2", True),
        ("return np.where(s['error'] > 3, np.cos(s['tilt']), np.clip(s['error'], -2, 2))", True),
        ("return (s['tilt'] > 0) + (s['error'] > 0), (s['error'] > 5) | (s['error'] < -5)", True),
        ("e = s['error']; e -= 1; return e * s['error']", True),
        ("return max(s['tilt'], s['error'])", False),
        ("return -np.linalg.norm([s['tilt'], s['error']])", False),
        ("return s['tilt'] - np.any(s['error'] > 5)", False),
        ("return s['tilt'] - np.max(s['error'] > 5)", False),
        ("return s['tilt'] if isinstance(s['tilt'], float) else 0", False),
        ("return s['tilt'] if a['pump'] else math.cos(s['tilt'])", False),
    ],
)
def test_many_rows_get_what_each_would_alone(tmp_path, body, at_once):
    task = tank(tmp_path, body)
    rows = np.random.default_rng(1).uniform([0, -1, -9], [1, 1, 9], (200, 3))
    alone = [task.judge(row, (0.0,)) for row in rows.tolist()]
    calls = task.reward_function._function.__globals__["calls"]
    calls.clear()
    assert np.column_stack(task.spec.judge(rows, (0.0,))) == pytest.approx(np.array(alone))
    assert (len(calls) == 1) == at_once


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return s['levle']", r"KeyError: 'levle' \(mine.py:6\).*level, tilt"),
        ("return math.sqrt(s['error'])", "error = -0"),
        ("return float('nan')", "finite reward"),
        ("pass", "not None"),
        ("return 1, 2, 3", "finite reward"),
    ],
)
def test_a_faulty_function_is_refused_before_anything_moves(tmp_path, body, message):
    with pytest.raises(BadInput, match=f"^task.reward: .*{message}"):
        tank(tmp_path, body)


def test_a_function_that_fails_within_the_ranges_is_a_fault(tmp_path):
    with pytest.raises(PlantFault, match="ZeroDivisionError"):
        tank(tmp_path, "return 1 / s['tilt']").judge([0.5, 0.0, 0.0], (0,))
