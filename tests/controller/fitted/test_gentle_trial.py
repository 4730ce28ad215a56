import numpy as np
import pytest

from epochq.catalog import make_plant
from epochq.config import load_config
from epochq.controller.fitted.excitation import Excitation
from epochq.controller.fitted.gentle_trial import aims_of
from epochq.controller.plant import Context
from tests.parts import ROOT

STAY = {"task.reward": "stay", "plant.noise": 1}
RIGS = {
    "servo": ("servo", STAY | {"task.target": {"position": [1.9, 2.1]}, "plant.delay": 3}),
    "quick servo": ("servo", {"task.actuators.motor.range": [-1, 0.5], "plant.top_speed": 25}),
    "tank": ("tank", STAY | {"task.target": {"level": [0.39, 0.41]}, "plant.max_flow": 3e-4}),
    "heater": (ROOT / "examples/heater/rig.toml", {"task.max_steps": 300}),
    "late heater": (ROOT / "benchmarks/rigs/heater-30.toml", {}),
}


def first_trial(plant, seed):
    """The readings and commands, up to a limit or for 400 ticks."""
    spec, plant.context = plant.spec, Context(seed)
    excitation, readings, actions = Excitation(spec, aims_of(spec), seed, 0), [plant.start()], [None]
    if spec.setpoints:
        excitation.aim(tuple(each.high for each in spec.setpoints))
    for _ in range(400):
        actions.append(excitation.blindly(readings[-1], actions[-1]))
        step = plant.step(actions[-1])
        readings.append(step.observation)
        if step.terminated:
            break
    return np.array(readings), np.array([spec.command(action) for action in actions[1:]])


@pytest.mark.parametrize("name", RIGS)
def test_it_starts_gently_grows_and_touches_no_limit(name):
    plant = make_plant(load_config(*RIGS[name]))
    for seed in range(5):
        _, commands = first_trial(plant, seed)
        assert len(commands) == 400
        if plant.spec.actuator_ranges:
            assert np.abs(commands[:10]).max() < 0.5 * np.abs(commands).max()


@pytest.mark.parametrize("name", ["cartpole", "swingup", "rover"])
def test_a_plant_that_falls_or_turns_has_no_aims(name):
    assert not aims_of(make_plant(load_config(name)).spec)


def test_the_aim_is_where_the_reward_is_best_on_the_sensors_that_it_minds():
    (aim,) = aims_of(make_plant(load_config(ROOT / "examples/heater/rig.toml")).spec)
    assert (aim.name, aim.low) == ("temperature", pytest.approx(50, abs=1))
