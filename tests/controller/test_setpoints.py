import math
import re

import numpy as np
import pytest

import epochq
from epochq.controller.setpoints import Setpoints
from epochq.plants.task import Task

TURRET = {
    "sensors": {"reach": {"limits": [-1, 1]}, "turn": {"range": [-180, 180], "wraps": True}},
    "actuators": {"winch": {"range": [-1, 1]}, "motor": {"range": [-1, 1]}},
    "reward": "track",
    "setpoints": {"turn": {"range": [-180, 180], "tolerance": 2}, "reach": {"range": [-0.5, 0.5]}},
}
SPEC = Task(TURRET).spec


def test_a_tick_earns_one_within_tolerance_and_the_short_way_counts():
    setpoints = Setpoints(SPEC, {"reach": 0.1, "turn": 179.5})
    assert setpoints.values == (179.5, 0.1)
    assert setpoints.reward([0.109, -179], setpoints.values) == 1
    assert setpoints.reward([0.14, 175.5], setpoints.values) == pytest.approx((1 / 4 + 1 / 2) / 2)


@pytest.mark.parametrize("bad", [0.51, math.nan, math.inf, "0.1", True, None, 10**400])
def test_a_change_with_one_bad_value_changes_nothing(bad):
    setpoints = Setpoints(SPEC, {"reach": 0, "turn": np.float32(10)})
    with pytest.raises(epochq.BadInput, match=re.escape("setpoint reach: must be a number from -0.5 to 0.5")):
        setpoints.change({"turn": 20, "reach": bad})
    assert setpoints.values == (10, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"setpoints": {"raech": {"range": [0, 1]}}}, "task.setpoints.raech: there is no such sensor"),
        ({"setpoints": {"reach": {"range": [0, 1.1]}}}, "must lie within the sensor's limits, -1 to 1"),
        ({"setpoints": {"turn": {"range": [0, 200]}}}, "must lie within the sensor's range"),
        ({"setpoints": None}, 'task.setpoints: missing, and reward = "track" needs it'),
        ({"reward": "survive"}, 'only reward = "track" uses it'),
        ({"actions": {"a": [0, 0], "b": [1, 1]}}, "give actions or ranges in task.actuators, not both"),
        ({"actuators": {"motor": {"range": [0, 1]}}}, "2 of them need at least as many actuators"),
        ({"actuators": {"a": {"rate": 1}, "b": {}}, "actions": {}}, "task.actuators.a.rate: needs a range"),
    ],
)
def test_a_task_that_cannot_be_tracked_is_refused(changes, message):
    with pytest.raises(epochq.BadInput, match=re.escape(message)):
        Task(TURRET | changes)


def test_training_covers_the_range_in_each_episode_and_logs_what_it_paid_for(tmp_path):
    settings = {
        "task.reward": "track",
        "task.setpoints": {"position": {"range": [-0.3, 0.3], "tolerance": 0.01}},
        "task.max_steps": 12,
    }
    epochq.train("ballbeam", 2, settings=settings, out=tmp_path)
    ticks = epochq.open_run(tmp_path).ticks()
    first, second = ticks["setpoints"].reshape(2, 13)[:, :12:2]
    assert sorted(np.floor(first * 10)) == sorted(np.floor(second * 10)) == [-3, -2, -1, 0, 1, 2]
    assert not set(first) & set(second)
    errors = np.abs(ticks["readings"][:, 0] - ticks["setpoints"][:, 0])
    assert ticks["reward"] == pytest.approx(np.minimum(1, 0.01 / errors) * (ticks["step"] > 0))
