import asyncio
import math
import subprocess
import sys
import time

import gymnasium
import numpy as np
import pytest

from epochq.controller.errors import BadInput
from epochq.controller.plant import Context
from epochq.plants.continuous import NAMES, load_rig
from epochq.plants.simulated import SimulatedPlant


def make(name, seed=0, realtime=False, **options):
    plant = SimulatedPlant(load_rig(name, options, {}, folder=None))
    plant.context = Context(seed, realtime)
    return plant


def episode(plant, policy):
    readings, total = plant.start(), 0.0
    for _ in range(plant.spec.max_steps):
        step = plant.step(policy(*readings))
        readings, total = step.observation, total + step.reward
        if step.terminated:
            break
    return total


@pytest.mark.parametrize(
    "options", [{}, {"cart_mass": 2.5, "pole_mass": 0.25, "half_length": 0.2, "force": 4}]
)
def test_the_cart_pole_is_gymnasiums_step_for_step(options):
    plant, env, rng = (
        make("cartpole", **options),
        gymnasium.make("CartPole-v1").unwrapped,
        np.random.default_rng(0),
    )
    if options:
        env.masscart, env.masspole, env.length, env.force_mag = options.values()
        env.total_mass, env.polemass_length = env.masscart + env.masspole, env.masspole * env.length
    for _ in range(50):
        env.reset()
        env.state, ended = np.array(plant.start()), False
        while not ended:
            action = int(rng.integers(2))
            _, reward, ended, *_ = env.step(action)
            step = plant.step(action)
            assert step.observation == pytest.approx(env.state, abs=1e-9)
            assert (step.reward, step.terminated) == (reward, ended)


def steer(x, y, heading):
    aim_x, aim_y = (1.05, 1.5) if x < 0.95 else (1.7, 1.0)
    error = math.remainder(math.atan2(aim_y - y, aim_x - x) - heading, math.tau)
    return 0 if error > 0.1 else 2 if error < -0.1 else 1


def centre(position, velocity, tilt):
    pull = position + 0.6 * velocity + 0.6 * tilt
    return 0 if pull > 0.02 else 2 if pull < -0.02 else 1


def swing_and_catch(frequency_squared, pump, centring, holding):
    """Energy shaping, then state feedback near the top."""

    def control(*state):
        _, _, angle, spin = state
        shortfall = 1 - math.cos(angle) - spin**2 / (2 * frequency_squared)
        pumping = pump * np.clip(3 * shortfall * spin * math.cos(angle), -1, 1)
        command = np.dot(holding, state) if abs(angle) < 0.4 else -pumping - np.dot(centring, state[:2])
        return (float(np.clip(command, -1, 1)),)

    return control


CONTROLLERS = {
    "cartpole": lambda x, v, angle, spin: int(0.05 * x + 0.1 * v + angle + 0.25 * spin > 0),
    "ballbeam": centre,
    "rover": steer,
    "swingup": swing_and_catch(29.4, 0.5, (0.5, 0), (5, 3.6, 10, 1.75)),
    "rotary": swing_and_catch(130, 0.8, (1, 0.05), (0.3, 0.16, 4.5, 0.36)),
}


@pytest.mark.parametrize("name", [name for name in NAMES if not make(name).spec.setpoints])
def test_a_good_controller_solves_each_plant_and_no_fixed_action_does(name):
    for seed in range(5):
        plant = make(name, seed)
        assert plant.rig.task.start_problem(plant.start()) is None
        assert episode(plant, CONTROLLERS[name]) >= plant.physics.solved_reward
        for action in range(plant.spec.actions):
            assert episode(plant, lambda *_, action=action: action) < plant.physics.solved_reward


@pytest.mark.parametrize("name", NAMES)
def test_the_physics_does_not_depend_on_how_time_is_cut(name):
    coarse, fine = make(name).physics, make(name).physics
    values = make(name).spec.action_values[0]
    coarse.advance(values, 0.2)
    for _ in range(400):
        fine.advance(values, 0.0005)
    assert coarse.read() == pytest.approx(fine.read(), rel=0.15 if name == "cartpole" else 0.01)


def test_the_ball_rolls_at_five_sevenths_of_the_pull():
    physics = make("ballbeam", friction=0).physics
    physics.state = (0.0, 0.0, 0.15)
    physics.advance([1.0], 0.5)
    assert physics.read()[0] == pytest.approx(5 / 7 * 9.8 * math.sin(0.15) * 0.5**2 / 2)


def test_a_load_takes_its_share_of_the_servos_range():
    physics = make("servo", load=0.15).physics
    physics.state = (0.0, 0.0)
    physics.advance([0.5], 1.0)
    assert physics.state[0] == pytest.approx(10 * (0.5 - 0.3) * (1 - 0.15 * (1 - math.exp(-1 / 0.15))))
    counts = physics.read()[0] / math.tau * 4096
    assert counts == pytest.approx(round(physics.state[0] / math.tau * 4096))


def test_the_tank_settles_by_torricellis_law_and_can_run_dry():
    physics = make("tank", load=0.1).physics
    physics.advance([0.5], 1000)
    assert physics.read()[0] == pytest.approx((0.4e-4 / 2e-5) ** 2 / (2 * 9.8), abs=5e-4)
    physics.advance([0.0], 200)
    assert physics.read() == (0.0,)


def test_the_rover_pivots_about_a_still_wheel():
    physics = make("rover").physics
    physics.state = (1.0, 1.0, 0.0)
    physics.advance([0.0, 1.0], math.pi / 4)
    assert physics.read() == pytest.approx((1.075, 1.075, math.pi / 2))


def test_an_unattended_pole_stays_finite():
    physics = make("cartpole").physics
    physics.advance([0.0], 3600)
    assert all(map(math.isfinite, physics.read()))


def test_noise_has_the_stated_size_and_leaves_the_state_alone():
    physics = make("cartpole", noise=2).physics
    errors = np.array([physics.read() for _ in range(4000)]) - physics.state
    assert errors.std(axis=0) == pytest.approx([0.004, 0.06, 0.004, 0.06], rel=0.05)


def test_a_delayed_action_lands_that_many_ticks_late_and_never_in_the_next_episode():
    plant = make("rover", delay=2)
    for _ in range(2):
        start = plant.start()
        assert [plant.step(action).observation == start for action in (1, 0)] == [True, True]
        x, _, heading = plant.step(0).observation
        assert x > start[0] and heading == start[2]


def test_an_episode_depends_only_on_the_generator_at_its_start():
    first, resumed = make("cartpole", noise=1), make("cartpole", seed=9, noise=1)
    episode(first, lambda *_: 0)
    resumed.context.rng.bit_generator.state = first.context.rng.bit_generator.state
    assert first.start() == resumed.start()
    assert first.step(1) == resumed.step(1)


def test_a_reset_takes_time_under_the_real_clock_only():
    asyncio.run(asyncio.wait_for(make("cartpole", reset_s=3600).reset(), 30))
    began = time.monotonic()
    asyncio.run(make("cartpole", realtime=True, reset_s=0.1).reset())
    assert time.monotonic() - began > 0.09


@pytest.mark.parametrize("option", [{"force": 0}, {"delay": 1.5}, {"noise": math.nan}, {"mass": 1}])
def test_a_bad_option_is_named(option):
    with pytest.raises(BadInput, match=rf"^plant\.{next(iter(option))}: "):
        make("cartpole", **option)


def test_simulating_does_not_import_numba():
    code = "import sys, plants.simulated; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_smooth_command_reaches_the_physics_and_the_reward(tmp_path):
    (tmp_path / "effort.py").write_text("def reward(sensors, actuators): return actuators['motor']")
    task = {"actuators": {"motor": {"range": [-1, 1]}}, "reward": "effort.py:reward"}
    plant = SimulatedPlant(load_rig("cartpole", {"force": 10}, task, folder=tmp_path))
    weaker = make("cartpole", force=2.5)
    plant.context = Context(0)
    assert plant.start() == weaker.start()
    step = plant.step((0.25,))
    assert (step.observation, step.reward) == (pytest.approx(weaker.step(1).observation), 0.25)
