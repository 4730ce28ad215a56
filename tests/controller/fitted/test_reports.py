"""What a run says: that it waits for a sweep, and why it has not learned."""

import logging
import time

import numpy as np

import epochq
from epochq.summary import summarize
from tests.controller.fitted.bench import Oven, Pole, finish, play, trained, with_spec


def summary_of(plant, episodes):
    result = epochq.train(plant, episodes, settings={"learner.check_sensors": False})
    assert result.diagnosis
    assert result.as_json()["diagnosis"] == result.diagnosis
    return summarize("rig", plant, result)


def test_an_actuator_with_no_effect_is_named():
    assert "power has no effect" in summary_of(Oven(rise=0), 4)


def test_a_dead_motor_under_a_falling_pole_is_named():
    assert "motor has no effect" in summary_of(Pole(force=0), 5)


def test_a_goal_out_of_reach_is_named():
    assert "out of reach" in summary_of(Oven(rise=20), 4)


def test_a_model_that_predicts_badly_is_named():
    class Gusty(Oven):
        def move(self, power):
            super().move(power)
            self.temperature += 3 * self.context.rng.normal() + 3 * (power - 0.5)

    assert "predicts badly, temperature" in summary_of(Gusty(), 5)


def test_a_run_that_learned_has_no_diagnosis(balanced, balanced_on_encoders):
    assert balanced.diagnosis is balanced_on_encoders.diagnosis is None
    assert epochq.train(Oven(), 4).diagnosis is None


def test_readings_out_of_range_are_counted():
    oven = with_spec(Oven(noise=0), sensors=(epochq.Sensor("temperature", 25, 120),))
    result = epochq.train(oven, 2)
    assert result.health["clipped_readings"] == np.sum(np.array(oven.seen) < 25) > 0


def test_a_rig_is_never_driven_blind_because_a_sweep_is_unfinished(caplog):
    class Slow(Oven):
        """Its rules take longer than its resets."""

        def judge(self, readings, values):
            if len(readings) > 1:
                time.sleep(0.01)
            return readings[:, 0] / 100, np.zeros(len(readings), bool)

    oven = with_spec(Slow(), actuator_ranges=(), rate_hz=100, max_steps=60)
    with caplog.at_level(logging.INFO, "epochq"):
        epochq.train(oven, 3, realtime=True, settings={"loop.min_reset_s": 0, "loop.hang_s": 60})
    # Warmer is better, so any plan gives full power, and chance gives it a third of the time.
    first, *later = (np.mean(np.array(sent) == 2) for sent in oven.sent)
    assert first < 0.8 and min(later) > 0.9
    assert "stays stopped until the sweep has a plan" in caplog.text


def test_it_is_not_ready_with_no_plan_or_after_a_failure():
    run = trained(pole := Pole(), 0)
    assert not run.learner.ready
    run = trained(pole, 6, run.learner)
    assert run.learner.ready
    pole.force = -10
    play(pole, run.learner)
    assert not run.learner.ready
    finish(run.learner)
    assert run.learner.ready
