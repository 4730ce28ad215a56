"""What must not throw it: borrowed runs, wild readings, loose ranges, partial rewards, a changed plant."""

import gymnasium
import numpy as np
import pytest

import epochq
from epochq import Sensor
from tests.controller.fitted.bench import (
    SMOOTH,
    STATE,
    TICKS,
    Draughty,
    Machine,
    Pole,
    Thermostat,
    rewards,
    steps,
    with_and_without_the_step,
)

CHANGED = "no longer answers as it did"


def test_a_good_episode_does_not_evict_the_borrowed_failures(tmp_path):
    assert steps(epochq.train("gym:CartPole-v1", 10, out=tmp_path))[-1] == 500
    assert steps(epochq.train("gym:CartPole-v1", 6, seed=1, start_from=tmp_path)) == [500] * 6


@pytest.mark.parametrize("episode", [2, 6])
@pytest.mark.parametrize("spin", [100.0, -1e12])
def test_one_wild_reading_costs_at_most_its_own_episode(spin, episode):
    class Glitching(Pole):
        def read(self):
            readings = super().read()
            if (len(self.seen), getattr(self, "tick", 0)) == (episode, 8):
                readings[3] = spin
            return readings

    pole = Glitching()
    result = epochq.train(pole, 12)
    assert pole.seen[episode - 1][8][3] == spin
    assert steps(result)[max(episode, 4) :] == [TICKS] * (12 - max(episode, 4))


def test_a_gyros_datasheet_range_is_no_obstacle():
    pole = Pole((*STATE[:3], epochq.Sensor("spin", -35, 35)))
    assert steps(epochq.train(pole, 7))[4:] == [TICKS] * 3


def test_a_rover_finds_a_goal_of_three_centimetres():
    assert rewards(epochq.train("rover", 6, settings={"task.goal.radius": 0.03}))[-2:] == [1, 1]


def test_a_reward_is_asked_only_within_the_sensors_ranges(tmp_path):
    (tmp_path / "tank.py").write_text(
        """
import math

class Tank:
    def reset(self, rng):
        self.level = 0.1

    def advance(self, actuators, dt):
        self.level += (0.9 * actuators["pump"] - self.level) * dt / 2

    def read(self):
        return {"level": self.level}

def root(sensors, actuators):
    return math.sqrt(sensors["level"]) + math.sqrt(1 - sensors["level"])
"""
    )
    (tmp_path / "tank.toml").write_text(
        """
plant.physics = "tank.py:Tank"

[task]
reward = "tank.py:root"
rate_hz = 10
max_steps = 100
sensors.level = { range = [0, 1] }
actuators.pump = { range = [0, 1] }
"""
    )
    # The most is 141.4, at a level of 0.5. An idle pump earns 112.
    assert rewards(epochq.train(tmp_path / "tank.toml", 4))[-1] > 138


def test_noise_on_a_cosine_and_sine_does_not_hide_the_angle():
    rng = np.random.default_rng(0)
    env = gymnasium.make("Pendulum-v1")
    env = gymnasium.wrappers.TransformObservation(
        env, lambda seen: seen + rng.normal(0, [0.001, 0.001, 0]), env.observation_space
    )
    first, _, *later = rewards(epochq.train(env, 7))
    assert first < -800 and np.mean(later) > -300


def test_a_reversed_motor_is_noticed_and_relearned_as_fast_as_a_new_plant(balanced, caplog):
    result = epochq.train(Pole(force=-10), 8, seed=1, start_from=balanced.out)
    assert steps(result)[0] < TICKS
    assert steps(result)[4:] == [TICKS] * 4
    assert caplog.text.count(CHANGED) == 1


def test_a_plant_that_changes_within_a_run_is_noticed_and_relearned(caplog):
    class Rewired(Thermostat):
        def start(self):
            self.wiring = int(self.context.episodes < 8)
            return super().start()

    paid = rewards(epochq.train(Rewired(), 14))
    assert paid[7] > 200 and paid[8] == 0 and paid[-1] > 200
    assert CHANGED in caplog.text


def test_a_borrowed_run_helps_at_once_on_a_plant_that_is_much_the_same(balanced, caplog):
    assert steps(epochq.train(Pole(force=12), 4, start_from=balanced.out)) == [TICKS] * 4
    assert CHANGED not in caplog.text


def test_a_borrowed_run_soon_gives_way_on_a_plant_that_is_not(balanced):
    result = epochq.train(Pole(force=5, delay=4), 7, start_from=balanced.out)
    assert steps(result)[4:] == [TICKS] * 3


def test_the_ticks_step_does_no_harm_on_a_steady_plant():
    stepping, fixed = with_and_without_the_step(draught=0)
    assert stepping.held() == fixed.held() == 1
    assert stepping.error() < fixed.error() + 0.05


def test_the_ticks_step_meets_a_load_that_arrives_mid_episode():
    stepping, fixed = with_and_without_the_step(draught=0.3)
    assert stepping.held() > 0.9
    assert stepping.error() < fixed.error() / 2


@pytest.mark.parametrize("frozen", [False, True])
def test_the_step_can_be_turned_off_for_a_borrowed_controller(tmp_path, frozen):
    epochq.train(Draughty(0), 3, out=tmp_path)
    stepping, fixed = Draughty(0.3), Draughty(0.3)
    for oven, settings in ((stepping, {}), (fixed, {"learner.beta": 0})):
        epochq.train(oven, 4, settings=settings, start_from=tmp_path, frozen=frozen)
    assert stepping.error() < fixed.error() / 2


def test_a_goal_that_is_another_sensors_reading_is_followed():
    class Knob(Machine):
        @staticmethod
        def judge(readings, _):
            return -np.abs(readings[:, 0] - readings[:, 1]), np.zeros(len(readings), bool)

        sensors = (Sensor("position", -5, 5), Sensor("knob", -5, 5))
        spec = epochq.Spec(sensors=sensors, max_steps=150, judge=judge, **SMOOTH)

        def place(self, rng):
            self.position, self.knob = 0.0, rng.uniform(-3, 3)

        def move(self, speed):
            self.position += 0.1 * speed

        def read(self):
            return [self.position, self.knob]

    epochq.train(knob := Knob(), 5)
    assert all(abs(position - wanted) < 0.05 for position, wanted in (seen[-1] for seen in knob.seen[2:]))


def test_actuators_with_different_delays_are_told_apart():
    class Taps(Machine):
        @staticmethod
        def judge(readings, _):
            return 1 / (1 + np.sum((readings - 1) ** 2, axis=1) / 0.01), np.zeros(len(readings), bool)

        spec = epochq.Spec(
            actions=1,
            action_values=((0.0, 0.0),),
            actuator_ranges=((-1.0, 1.0),) * 2,
            sensors=(Sensor("sum", -5, 5), Sensor("difference", -5, 5)),
            max_steps=300,
            judge=judge,
        )

        def place(self, rng):
            self.rng, self.levels, self.pipe = rng, np.zeros(2), [0.0] * 14

        def move(self, far, near):
            self.pipe.append(far)
            far = self.pipe.pop(0)
            self.levels += 0.1 * (2 * np.array([far + near, far - near]) - self.levels)

        def read(self):
            return self.rng.normal(self.levels, 0.005).tolist()

    result = epochq.train(taps := Taps(), 2)
    assert result.policy.controller.model.drive.delay.tolist() == [14, 0]
    assert taps.seen[-1][-1] == pytest.approx([1, 1], abs=0.05)
