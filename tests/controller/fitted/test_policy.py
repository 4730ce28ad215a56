"""`result.policy` is the whole controller, as `--frozen` runs it."""

import copy
import math

import numpy as np
import pytest

import epochq
from epochq.controller.plant import Context
from tests.controller.fitted.bench import TICKS, Pole, same, steps, trained


@pytest.fixture
def policy(balanced_on_encoders):
    return copy.deepcopy(balanced_on_encoders.policy)


@pytest.fixture(scope="module")
def frozen(balanced_on_encoders, encoders):
    """A plant that holds two episodes of a frozen run."""
    result = epochq.train(pole := encoders(), 2, seed=5, start_from=balanced_on_encoders.out, frozen=True)
    assert steps(result) == [TICKS] * 2
    return pole


def test_it_acts_as_a_frozen_run_does_tick_for_tick(policy, frozen):
    for seen, sent in zip(frozen.seen, frozen.sent, strict=True):
        policy.reset()
        assert [policy(readings) for readings in seen[:-1]] == sent


def test_with_declared_actions_too_it_acts_as_a_frozen_run_does(balanced):
    epochq.train(pole := Pole(), 1, seed=5, start_from=balanced.out, frozen=True)
    for policy in (copy.deepcopy(balanced.policy), epochq.open_run(balanced.out).policy):
        assert [policy(readings) for readings in pole.seen[0][:-1]] == pole.sent[0]


def test_a_frozen_run_changes_nothing(encoders):
    learner = trained(encoders(), 3).learner
    before = learner.save()
    trained(encoders(), 2, learner.frozen())
    assert same(before, learner.save())


def test_it_remembers_until_it_is_reset(policy, frozen):
    seen = frozen.seen[0][:20]
    first = [policy(readings) for readings in seen]
    assert policy(seen[-1]) != copy.deepcopy(policy)(seen[-1])
    policy.reset()
    assert [policy(readings) for readings in seen] == first


def test_a_jump_in_the_readings_starts_it_afresh(policy, frozen):
    far = [[1.5, 0.0], [1.5, 0.001], [1.501, 0.002]]
    fresh = [policy(readings) for readings in far]
    policy.reset()
    for readings in frozen.seen[0][:50]:
        policy(readings)
    assert [policy(readings) for readings in far] == fresh


def test_a_program_that_never_calls_reset_balances_every_start(policy, encoders):
    pole = encoders()
    pole.context = Context(7)
    for _ in range(10):
        readings = pole.start()
        for _ in range(TICKS):
            step = pole.step(policy(readings))
            readings = step.observation
            assert not step.terminated


@pytest.mark.parametrize(
    "wrong", [[math.nan, 0.0], [0.0, math.inf], [0.0], [0.0] * 3, [], ["a", "b"], 0.0, None], ids=str
)
def test_bad_readings_are_refused_and_leave_no_trace(policy, frozen, wrong):
    for readings, sent in zip(frozen.seen[0][:10], frozen.sent[0], strict=False):
        with pytest.raises(epochq.BadInput, match="needs 2 readings"):
            policy(wrong)
        assert policy(readings) == sent


@pytest.mark.parametrize("kind", [tuple, np.array])
def test_readings_may_be_any_sequence(policy, frozen, kind):
    assert [policy(kind(readings)) for readings in frozen.seen[0][:10]] == frozen.sent[0][:10]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_independent(policy, frozen, duplicate):
    twin = duplicate(policy)
    for tick in range(50):
        assert policy(frozen.seen[0][tick]) == frozen.sent[0][tick]
        assert twin(frozen.seen[1][tick]) == frozen.sent[1][tick]


def test_a_survey_leaves_it_as_it_was(policy, frozen):
    for readings, sent in zip(frozen.seen[0][:10], frozen.sent[0], strict=False):
        actions, values = policy.survey(np.array([[0.0, 0.0], [0.0, 0.15]]))
        assert policy(readings) == sent
    assert actions[1, 0] > 0 and values[0] > values[1]


def test_an_untrusted_tick_with_no_new_sample_is_predicted_through(policy, encoders):
    pole = encoders()
    pole.context = Context(7)
    readings, trusted = pole.start(), True
    for tick in range(1, TICKS):
        step = pole.step(policy.act(readings, None, trusted))
        assert not step.terminated
        if trusted := tick < 10 or tick % 10 > 2:
            readings = step.observation
