import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epochq.controller.errors import BadInput
from epochq.plants.continuous import NAMES, load_rig
from epochq.plants.task import Task

ARM = {
    "sensors": {
        "reach": {"unit": "m", "range": [-2, 2], "limits": [-1, 1]},
        "turn": {"range": [-180, 180], "wraps": True},
    },
    "actuators": ["motor"],
    "actions": {"back": -0.5, "on": 0.5},
}
NEAR_THE_SEAM = {"turn": [170, 190]}


def arm(**changes):
    return Task(ARM | changes)


def built_in(name, **task):
    return load_rig(name, {}, task, folder=None).task


def test_surviving_earns_one_a_tick_up_to_and_including_the_last():
    assert arm().judge([1.0, 0.0], 0) == (1.0, False)
    assert arm().judge([1.001, 0.0], 0) == (1.0, True)
    assert arm().judge([math.nan, 0.0], 0) == (1.0, True)
    assert arm(failure_reward=-5).judge([-1.001, 0.0], 0) == (-5.0, True)


def test_reaching_pays_at_the_goal_and_costs_at_a_limit_or_an_obstacle():
    task = arm(reward="reach", goal=NEAR_THE_SEAM, avoid={"around": {"reach": 0.5}, "radius": 0.1})
    assert task.judge([0.0, 0.0], 0) == (0.0, False)
    assert task.judge([0.0, 175.0], 0) == task.judge([0.0, -175.0], 0) == (1.0, True)
    assert task.judge([0.55, 0.0], 0) == (-1.0, True)
    assert task.judge([1.5, 175.0], 0) == (-1.0, True)


@pytest.mark.parametrize("target", [NEAR_THE_SEAM, {"around": {"turn": 180}, "radius": 10}])
def test_staying_pays_one_on_target_and_less_further_off(target):
    task = arm(reward="stay", target=target)
    rewards = [task.judge([0.0, turn], 0)[0] for turn in (180.0, -171.0, -160.0, 150.0)]
    assert rewards == pytest.approx([1, 1, 1 / 2, 1 / 5])
    assert task.judge([1.5, 180.0], 0) == (0.0, True)


@pytest.mark.parametrize("name", NAMES)
@given(seed=st.integers(0, 2**32))
def test_the_sweep_and_the_tick_judge_alike(name, seed):
    task = built_in(name)
    lows, highs = np.array([(s.low, s.high) for s in task.sensors]).T
    rows = lows + (highs - lows) * np.random.default_rng(seed).uniform(-0.1, 1.1, (40, len(lows)))
    rewards, ends = task.spec.judge(rows, 0)
    one_by_one = [task.judge(row, 0) for row in rows.tolist()]
    assert rewards.tolist() == pytest.approx([reward for reward, _ in one_by_one])
    assert ends.dtype == bool and ends.tolist() == [end for _, end in one_by_one]
    assert all(end for row, end in zip(rows, ends, strict=True) if task.hazard(row))


@pytest.mark.parametrize("name", NAMES)
def test_the_sweep_may_ask_about_any_readings(name):
    task = built_in(name)
    rows = np.outer([math.nan, math.inf, -math.inf, 1e308], np.ones(len(task.sensors)))
    with np.errstate(all="raise"):
        rewards, ends = task.spec.judge(rows, task.action_values[0])
    assert np.isfinite(rewards).all() and ends.all()


@pytest.mark.parametrize(
    "sensor",
    [
        {},
        {"limits": [-math.inf, math.inf]},
        {"range": [-180, 180], "wraps": True, "limits": [0, 360]},
        {"range": [-math.pi, math.pi], "wraps": True, "limits": [-3.14, 3.14]},
    ],
)
def test_surviving_needs_a_way_to_fail(sensor):
    with pytest.raises(BadInput, match='nothing can end a "survive" episode'):
        arm(sensors={"turn": sensor})
    assert arm(sensors={"turn": sensor}, avoid={"turn": [1, 2]}).judge([1.5], (0,)) == (1.0, True)


def test_a_bad_start_is_explained():
    task = arm(start=NEAR_THE_SEAM, avoid=[{"reach": [0.5, math.inf]}])
    assert task.start_problem([0.0, -175.0]) is None
    assert task.start_problem([0.0, 10.0]) == "turn is 10, outside 170 to 190"
    assert task.start_problem([-1.5, 180.0]) == "reach is -1.5 m, outside -1 to 1"
    assert task.start_problem([0.7, 180.0]) == "it is in a region to avoid"
    assert task.start_problem([0.0, math.nan]) == "turn is nan"


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({"sensors": {"angle": {"edges": [0.1, 0]}}}, "task.sensors.angle.edges: must rise"),
        ({"sensors": {"angle": {"edges": [0, 6]}}}, "task.sensors.angle.edges: must lie within"),
        ({"sensors": {"angle": {"edges": [0], "bins": 3}}}, "task.sensors.angle: give bins or edges"),
        ({"sensors": {"angle": {"limits": [1, -1]}}}, "task.sensors.angle.limits: must rise"),
        ({"sensors": {"angle": {"limits": [math.nan, 1]}}}, "task.sensors.angle.limits: must rise"),
        ({"sensors": {"angle": {"range": 3}}}, "task.sensors.angle.range: must be [low, high]"),
        ({"sensors": {"angle": {"bins": 0}}}, "task.sensors.angle.bins:"),
        ({"sensors": {"angle": {"bnis": 3}}}, "task.sensors.angle.bnis: unknown key; did you mean bins"),
        ({"sensors": {"angle": {"wraps": True}}}, "task.sensors.angle.range: a sensor that wraps"),
        ({"sensors": {"angel": {"bins": 3}}}, "task.sensors.angel: cartpole has no such sensor; did you"),
        ({"sensors": {'a"b': {}}}, "task.sensors: a name is a letter"),
        ({"sensors": 3}, "task.sensors:"),
        ({"reward": "stay", "target": {"angel": [0, 1]}}, "task.target.angel: unknown sensor; did you"),
        ({"reward": "stay", "target": {"angle": [0, math.inf]}}, "task.target: both ends"),
        ({"reward": "reach", "goal": {"around": {"z": 0}, "radius": 1}}, "task.goal.around.z: unknown"),
        ({"reward": "reach", "goal": {"around": {"angle": 0}}}, "task.goal.radius:"),
        ({"reward": "reach", "goal": {}}, "task.goal: names no sensor"),
        ({"reward": "reach"}, "task.goal: missing"),
        ({"goal": {"angle": [0, 1]}}, "task.goal: only reward"),
        ({"avoid": [{"angle": 1}]}, "task.avoid.0.angle: must be [low, high]"),
        ({"reward": "survival"}, "task.reward: unknown kind 'survival'; did you mean survive"),
        ({"reward": "absent.py:reward"}, "task.reward:"),
        ({"actions": {"a": [1, 2], "b": 0}}, "task.actions.a: needs one value for each actuator"),
        ({"actions": {"a": 1}}, "task.actions: needs at least two"),
        ({"actions": {"a": math.inf, "b": 0}}, "task.actions.a.0:"),
        ({"actuators": ["wheel"]}, "task.actuators: those of cartpole are motor"),
        ({"actuators": {"motor": {"range": [-1, 1]}}, "actions": {"a": 1, "b": 0}}, "task.actions: give"),
        ({"actuators": {"motor": {"range": [1, -1]}}}, "task.actuators.motor.range: must rise"),
        ({"actuators": {"motor": {"range": [0, math.inf]}}}, "task.actuators.motor.range.1:"),
        ({"actuators": {"motor": [-1, 1]}}, "task.actuators.motor: must be a table with keys from range"),
        ({"actuators": {"motor": {}}}, "task.actions: missing"),
        ({"failure_reward": 2}, "task.failure_reward: above 1, failing would pay"),
        ({"preset": "bart"}, "task.preset: cartpole has no 'bart'; did you mean barto"),
        ({"rate_hz": 0}, "task.rate_hz:"),
    ],
)
def test_errors_name_the_field(tmp_path, changes, start):
    with pytest.raises(BadInput, match=f"^{re.escape(start)}[^\n]*$"):
        load_rig("cartpole", {}, changes, folder=tmp_path)


KEYS = st.sampled_from(
    "sensors angle bins edges range limits wraps actions actuators reward stay goal target avoid start "  # noqa: SIM905
    "around radius preset rate_hz".split()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_table_gives_a_task_or_one_line(changes):
    try:
        assert built_in("cartpole", **changes).spec.actions >= 2
    except BadInput as error:
        assert re.fullmatch("task.*", str(error))


def test_changes_keep_the_rest_of_a_built_in_task_and_leave_no_trace():
    before = built_in("rover").sensors
    task = built_in("rover", sensors={"y": {"edges": [1]}}, goal={"radius": 0.3})
    assert [sensor.name for sensor in task.sensors] == ["x", "y", "heading"]
    assert (task.sensors[1].bins, task.sensors[1].edges, task.sensors[1].limits) == (None, (1,), (0, 2))
    assert task.judge([1.45, 1.0, 0.0], 0) == (1.0, True)
    assert built_in("rover").sensors == before


def test_actions_and_kinds_of_reward_are_replaced_whole():
    assert built_in("cartpole", actions={"a": -0.3, "b": 0.3}).action_values == ((-0.3,), (0.3,))
    assert built_in("rover", reward="survive").judge([1.7, 1.0, 0.0], 0) == (1.0, False)
    assert built_in("rover", goal={"y": [1.8, 2]}).judge([0.1, 1.9, 0.0], 0) == (1.0, True)


def test_ranges_displace_a_built_in_tasks_actions():
    ranges = {"right_wheel": {"range": [0.2, 1]}, "left_wheel": {"range": [-0.5, 1]}}
    task = built_in("rover", actuators=ranges)
    assert task.spec.actuator_ranges == ((-0.5, 1), (0.2, 1))
    actions = dict(zip(task.action_names, task.action_values, strict=True))
    assert len(actions) == 9
    assert (actions["middle"], actions["left_wheel_low_right_wheel_high"]) == ((0, 0.6), (-0.5, 1))


def test_eight_ranges_get_a_coarser_set_of_actions():
    ranges = {f"m{n}": {"range": [-1, 2]} for n in range(8)}
    task = Task({"sensors": ARM["sensors"], "actuators": ranges})
    assert sorted(map(sum, task.action_values)) == [-1] * 8 + [0] + [2] * 8


def test_bartos_preset_has_162_boxes():
    assert [len(s.edges) + 1 for s in built_in("cartpole", preset="barto").sensors] == [3, 3, 6, 3]


def test_a_preset_that_is_wholly_overridden_is_refused():
    sensors = {sensor.name: {"bins": 5} for sensor in built_in("cartpole").sensors}
    with pytest.raises(BadInput, match="barto has no effect"):
        built_in("cartpole", preset="barto", sensors=sensors)


def test_a_task_with_no_plant_has_no_physics(tmp_path):
    rig = load_rig(None, {}, ARM, folder=tmp_path, rate_hz=200)
    assert rig.physics is None and rig.task.spec.rate_hz == 200
    with pytest.raises(BadInput, match=r"^plant\.noise: "):
        load_rig(None, {"noise": 1}, ARM, folder=tmp_path)
