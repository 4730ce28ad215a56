import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epochq
from epochq.controller.limiter import Limiter
from epochq.controller.plant import Sensor, Spec

ONE_SENSOR = {"sensors": (Sensor("x"),), "rate_hz": 10}
RELAY = Spec(actions=2, action_values=((0.0,), (1.0,)), min_hold_s=0.45, **ONE_SENSOR)
PUMP = Spec(
    actions=1, action_values=((0.3,),), actuator_ranges=((0.3, 1.0),), actuator_rates=(2.0,), **ONE_SENSOR
)


def ticks_between_changes(commands):
    return np.diff(np.flatnonzero(np.diff(commands, prepend=0)))


@given(st.lists(st.integers(0, 1), min_size=1, max_size=60))
def test_a_relay_is_held_and_then_follows_at_once(wanted):
    limiter = Limiter(RELAY)
    sent = [limiter(action) for action in wanted + wanted[-1:] * 5]
    assert sent[0] == wanted[0] and sent[-1] == wanted[-1]
    assert ticks_between_changes(sent).min(initial=5) >= 5


@given(st.lists(st.floats(0.3, 1), min_size=1, max_size=30))
def test_a_rate_holds_from_the_end_that_is_nearest_to_off(wanted):
    limiter = copy.deepcopy(Limiter(PUMP))
    sent = [limiter((value,))[0] for value in wanted + wanted[-1:] * 4]
    assert np.abs(np.diff(sent, prepend=0.3)).max() <= 0.2 + 1e-12
    assert sent[-1] == wanted[-1]


def test_any_learner_and_its_policy_spare_a_relay(tmp_path):
    settings = {"learner.name": "q", "task.min_hold_s": 0.2}
    result = epochq.train("ballbeam", 3, settings=settings, out=tmp_path)
    saved = epochq.open_run(tmp_path)
    ticks = saved.ticks()
    for episode in (1, 2, 3):
        commands = ticks["command"][ticks["episode"] == episode, 0][:-1]
        assert ticks_between_changes(commands).min() >= 5
    for policy in (result.policy, saved.policy):
        sent = np.array([policy(readings) for readings in ticks["readings"][::7]]) - 1
        assert ticks_between_changes(sent).min() == 5


def test_a_learner_of_levels_is_refused_a_rate():
    settings = {"learner.name": "q", "task.actuators": {"servo": {"range": [-1, 1], "rate": 2}}}
    with pytest.raises(epochq.BadInput, match="q cannot keep to an actuator's rate"):
        epochq.train("ballbeam", 1, settings=settings)
