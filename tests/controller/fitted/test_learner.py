"""The learner as a whole, through the real loop."""

import asyncio
import math
import subprocess
import sys
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epochq
from benchmarks.by_hand import ByHand
from epochq.catalog import make_plant
from epochq.config import load_config
from epochq.controller.errors import BadInput
from epochq.controller.fitted.learner import RECORDED, FittedLearner, FittedOptions
from epochq.controller.loop import Run
from epochq.controller.plant import Context, Sensor, Simulation, Spec, Step

TICKS = 1500


def built_in(name, **options):
    plant = make_plant(load_config(name, {f"plant.{key}": value for key, value in options.items()}))
    plant.spec = replace(plant.spec, max_steps=min(plant.spec.max_steps, TICKS))
    plant.context = Context()
    return plant


def learner_for(plant, seed=0, **options):
    return FittedLearner(plant.spec, FittedOptions(**options), seed)


def trained(plant, episodes, learner=None):
    run = Run(plant, learner or learner_for(plant))
    asyncio.run(run.until(episodes))
    return run


def play(plant, learner, seed=0):
    """One episode, with no sweep. Returns its actions and its reward."""
    plant.context, learner = Context(seed), ByHand(learner)
    actions, reward = [learner.begin(plant.start())], 0.0
    for _ in range(plant.spec.max_steps):
        step = plant.step(actions[-1])
        actions.append(learner.step(actions[-1], step.reward, step.observation, step.terminated, True))
        reward += step.reward
        if step.terminated:
            break
    learner.end_episode("terminated" if step.terminated else "truncated")
    return actions, reward


def finish(learner):
    slices = 0
    while learner.sweep():
        slices += 1
    return slices


def same(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


class Heater(Simulation):
    """A black box that pays only inside a narrow band."""

    spec = Spec(actions=2, sensors=(Sensor("temperature"),), rate_hz=2, max_steps=300)

    def __init__(self, scale=1.0, offset=0.0):
        self.scale, self.offset, self.wiring = scale, offset, 1

    def start(self):
        self.temperature = 20.0
        return [self.temperature]

    def step(self, action):
        self.temperature += 0.75 * (action == self.wiring) - (self.temperature - 20) / 120
        return Step([self.temperature], self.scale * ((abs(self.temperature - 60) < 1.5) + self.offset))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": 1, "delay": 1},
        {"delay": 3},
        {"force": 25, "half_length": 0.2},
        {"force": 25, "half_length": 1.25},
    ],
)
def test_the_cart_pole_balances_after_a_few_falls(options):
    run = trained(built_in("cartpole", **options), 7)
    assert [episode.steps for episode in run.episodes[3:]] == [TICKS] * 4
    assert run.learner.health["delay_ticks"] == options.get("delay", 0)


@pytest.mark.parametrize("name", ["ballbeam", "rover"])
def test_the_other_plants_are_solved_in_a_few_episodes(name):
    plant = built_in(name, noise=1, delay=1)
    assert all(episode.reward >= plant.physics.solved_reward for episode in trained(plant, 8).episodes[4:])


def test_a_black_box_with_unbounded_sensors_has_its_limits_learned():
    run = trained(built_in("gym:CartPole-v1"), 12)
    assert np.mean([episode.steps for episode in run.episodes[-5:]]) > 450
    assert 0.2 < run.learner.policy().edges[2][-1] < 0.3


def test_a_goal_that_chance_never_reaches_is_found_by_exploring():
    assert (
        np.mean([episode.reward for episode in epochq.train("gym:MountainCar-v0", 20).episodes[-5:]]) > -120
    )


def test_an_angle_given_as_cosine_and_sine_is_swung_up():
    episodes = epochq.train("gym:Pendulum-v1", 7).episodes
    assert episodes[0].reward < -800 and np.mean([episode.reward for episode in episodes[2:]]) > -300


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, -5), (1e12, 3)])
def test_rewards_may_have_any_scale_and_sign(scale, offset):
    last = trained(Heater(scale, offset), 6).episodes[-1]
    assert last.reward / scale - 300 * offset > 200


def test_a_plant_that_changes_is_learned_again():
    run = trained(heater := Heater(), 12)
    heater.wiring = 0
    asyncio.run(run.until(18))
    assert run.episodes[12].reward == 0 and run.episodes[-1].reward > 200


def test_once_it_balances_it_stays_so_and_most_resets_have_no_work():
    plant = built_in("cartpole")
    learner, sweeps = trained(plant, 12).learner, 0
    for seed in range(30):
        assert play(plant, learner, seed)[1] == TICKS
        sweeps += finish(learner) > 0
    assert sweeps <= 2
    before = learner.save()
    assert not learner.sweep() and same(before, learner.save())


def test_short_resets_add_up():
    plant = built_in("ballbeam")
    learner, rewards = learner_for(plant), []
    for seed in range(30):
        rewards.append(play(plant, learner, seed)[1])
        for _ in range(150):
            learner.sweep()
    assert rewards[1] < 100 and min(rewards[-3:]) > 200


@settings(max_examples=8)
@given(st.integers(0, 3), st.integers(0, 400), st.booleans(), st.booleans())
def test_a_save_between_any_two_slices_continues_exactly(episodes, slices, interrupted, black_box):
    plant = Heater() if black_box else built_in("ballbeam", noise=1, delay=1)
    first, second = trained(plant, episodes).learner, learner_for(plant, seed=9)
    play(plant, first)
    for _ in range(slices):
        first.sweep()
    if interrupted:
        play(plant, first, 1)
    second.load(first.save())
    for seed in (2, 3):
        finish(first), finish(second)
        assert play(plant, first, seed) == play(plant, second, seed)
    assert same(first.save(), second.save())


def test_arrays_that_do_not_fit_are_refused():
    learner = learner_for(Heater())
    saved = learner.save()
    for wrong in (learner_for(built_in("rover")).save(), {**saved, "q": saved["q"][1:]}, {"q": saved["q"]}):
        with pytest.raises(ValueError, match="saved"):
            learner.load(wrong)
    assert same(saved, learner.save())


def test_an_adopted_simulation_helps_at_once_and_soon_gives_way():
    saved = trained(built_in("cartpole"), 5).learner.save()
    for robot, falls in ((built_in("cartpole", force=12), 0), (built_in("cartpole", force=5, delay=2), 2)):
        learner = learner_for(robot)
        learner.adopt(saved)
        assert all(episode.steps == TICKS for episode in trained(robot, 4, learner).episodes[falls:])
    assert learner.health["delay_ticks"] == 2


def test_frozen_still_looks_past_the_delay_and_changes_nothing():
    plant = built_in("cartpole", delay=3)
    learner = trained(plant, 5).learner
    before = learner.save()
    assert play(plant, learner.frozen())[1] == TICKS
    assert same(before, learner.save())


def test_a_delay_that_the_plant_reports_is_predicted_too():
    class Linked(Simulation):
        def start(self):
            inner.context, self.queue = self.context, deque([0, 1, 0])
            return inner.start()

        def step(self, action):
            self.queue.append(action)
            return replace(inner.step(applied := self.queue.popleft()), applied=applied)

    inner, plant = built_in("cartpole"), Linked()
    plant.spec = inner.spec
    run = trained(plant, 6)
    assert run.learner.health["delay_ticks"] == 3
    assert [episode.steps for episode in run.episodes[-2:]] == [TICKS] * 2


def test_the_tick_takes_the_policys_action_and_counts_clipped_readings():
    plant = built_in("ballbeam")
    learner = ByHand(trained(plant, 3).learner)
    policy, frozen = learner.policy(), learner.frozen()
    points = [*np.random.default_rng(0).uniform(-1, 1, (200, 3)).tolist(), [axis[2] for axis in policy.edges]]
    assert [frozen.begin(point) for point in points] == [policy(point) for point in points]
    before = learner.health["clipped_readings"]
    learner.begin([0.0, 9.0, -9.0])
    learner.end_episode("fault")
    assert learner.health["clipped_readings"] == before + 2


def test_the_q_step_is_watkins_and_ignores_what_is_untrusted_or_nan():
    spec = Spec(actions=1, sensors=(Sensor("x", 0, 2, bins=2),))
    learner = ByHand(FittedLearner(spec, FittedOptions(beta=0.5, gamma=0.9), 0))
    learner.begin([0.5])
    learner.step(0, 4.0, [1.5], False, True)
    learner.step(0, 1.0, [0.5], False, True)
    learner.step(0, 99.0, [0.5], False, False)
    learner.step(0, math.nan, [0.5], False, True)
    learner.step(0, 99.0, [math.nan], False, True)
    learner.end_episode("truncated")
    assert learner.save()["q"][:, 0].tolist() == [2.0, 0.5 * (1 + 0.9 * 2)]
    assert learner.health["samples"] == 2


def test_the_sweep_gives_the_discounted_reward():
    class Belt(Simulation):
        spec = Spec(
            actions=2,
            sensors=(Sensor("x", 0, 200, bins=200),),
            judge=lambda x, action: (1.0 * (x[:, 0] > 199), x[:, 0] > 199),
            max_steps=50,
        )

        def start(self):
            self.x = 0.5
            return [self.x]

        def step(self, action):
            self.x += action
            return Step([self.x])

    policy = trained(belt := Belt(), 1, learner_for(belt, gamma=0.99)).learner.policy()
    assert np.allclose(policy.values[:199], 0.99 ** np.arange(198, -1, -1), rtol=1e-4)
    assert policy.actions[:199].all()


def test_a_set_epsilon_is_held():
    plant = built_in("ballbeam")
    learner = trained(plant, 3, learner_for(plant, epsilon=0.6, beta=0)).learner
    best = learner.policy()([0.3, 0.0, 0.0])
    assert np.mean([learner.begin([0.3, 0.0, 0.0]) != best for _ in range(3000)]) == pytest.approx(
        0.4, abs=0.04
    )


def test_an_episode_longer_than_the_record_gives_only_true_transitions():
    learner = ByHand(FittedLearner(Spec(actions=1, sensors=(Sensor("x"),)), FittedOptions(), 0))
    learner.begin([0.0])
    for tick in range(1, 2 * RECORDED + 77):
        learner.step(0, 0.0, [float(tick)], False, True)
    learner.end_episode("truncated")
    samples = learner.save()["samples"]
    assert np.all(samples["after"] - samples["before"] == 1)
    assert samples["after"].min() < RECORDED / 2 and samples["after"].max() == tick


SENSORS = st.sampled_from(
    [
        Sensor("open", bins=5),
        Sensor("half open", 0, bins=4),
        Sensor("one bin", -1, 1, bins=1),
        Sensor("angle", -1, 1, bins=3, wraps=True),
        Sensor("edges", edges=(0.0,)),
        Sensor("elsewhere", 100, 101, bins=7),
    ]
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=15)
@given(
    st.lists(SENSORS, min_size=1, max_size=3),
    st.integers(1, 3),
    st.sampled_from([0.0, 1e-20, 0.3, 1e20]),
    st.sampled_from([0.0, 1.0, 1e90]),
    st.sampled_from([0.0, 0.2, 1.0]),
    st.booleans(),
)
def test_nonsense_plants_give_a_finite_table(sensors, actions, spread, pay, ending, declared):
    class Noise(Simulation):
        judge = (
            (lambda x, action: (pay * np.sign(x[:, 0]), np.full(len(x), ending == 1))) if declared else None
        )
        spec = Spec(actions=actions, sensors=tuple(sensors), max_steps=20, judge=judge)

        def start(self):
            return (spread * self.context.rng.normal(size=len(sensors))).tolist()

        def step(self, action):
            return Step(self.start(), pay * self.context.rng.normal(), self.context.rng.random() < ending)

    plant = Noise()
    saved = trained(plant, 9 if ending == 1 else 2, learner_for(plant, gamma=0.5)).learner.save()
    assert np.isfinite(saved["q"]).all() and np.isfinite(saved["edges"]).all()


def test_a_table_too_large_to_sweep_is_refused():
    spec = Spec(actions=2, sensors=(Sensor("a", 0, 1, bins=2000), Sensor("b", 0, 1, bins=2000)))
    with pytest.raises(BadInput, match=r"4,000,000 states \(2000 x 2000\).*fewer bins"):
        FittedLearner(spec, FittedOptions(), 0)


def test_nothing_is_compiled_after_construction():
    script = """
import asyncio, sys
from epochq.controller.loop import Run
from epochq.catalog import make_learner, make_plant
from epochq.config import load_config

def compiled():
    modules = [module for name, module in sys.modules.items() if name.startswith("epochq.controller.")]
    return sum(len(k.signatures) for m in modules for k in vars(m).values() if hasattr(k, "py_func"))

for name in ("rover", "gym:Pendulum-v1", "gym:CartPole-v1"):
    plant = make_plant(config := load_config(name, {}))
    run = Run(plant, make_learner(config, plant.spec, 0))
    before = compiled()
    asyncio.run(run.until(2))
    assert compiled() == before > 0, name
"""
    subprocess.run([sys.executable, "-c", script], check=True)
