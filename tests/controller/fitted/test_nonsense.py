"""Plants that make no sense must still get possible actions, and never an exception or a warning."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epochq
from epochq import Sensor, Simulation, Spec, Step

SENSORS = st.sampled_from(
    [
        Sensor("open"),
        Sensor("open with bins", bins=5),
        Sensor("half open", 0, bins=4),
        Sensor("one bin", -1, 1, bins=1),
        Sensor("angle", -1, 1, bins=3, wraps=True),
        Sensor("edges", edges=(0.0,)),
        Sensor("elsewhere", 100, 101, bins=7),
        Sensor("limited", -1, 1, bins=3, limits=(-1, 1)),
    ]
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=15)
@given(
    sensors=st.lists(SENSORS, min_size=1, max_size=3),
    actions=st.integers(1, 3),
    smooth=st.booleans(),
    spread=st.sampled_from([0.0, 1e-20, 0.3, 1e20]),
    pay=st.sampled_from([0.0, 1.0, 1e90]),
    ending=st.sampled_from([0.0, 0.2, 1.0]),
    declared=st.booleans(),
)
def test_a_nonsense_plant_gets_possible_actions(sensors, actions, smooth, spread, pay, ending, declared):
    def judge(readings, values):
        return pay * np.sign(readings[:, 0]), np.full(len(readings), ending == 1)

    def possible(action):
        return 0 <= action[0] <= 2 if smooth else action in range(actions)

    class Noise(Simulation):
        spec = Spec(
            actions=actions,
            sensors=tuple(sensors),
            action_values=tuple((float(action),) for action in range(actions) if smooth),
            actuator_ranges=((0.0, 2.0),) * smooth,
            max_steps=20,
            judge=judge if declared else None,
        )

        def start(self):
            return (spread * self.context.rng.normal(size=len(sensors))).tolist()

        def step(self, action):
            assert possible(self.spec.command(action) if smooth else action)
            return Step(self.start(), pay * self.context.rng.normal(), self.context.rng.random() < ending)

    episodes = 8 if ending == 1 else 2
    result = epochq.train(plant := Noise(), episodes, settings={"learner.gamma": 0.5})
    assert [episode.outcome != "fault" for episode in result.episodes] == [True] * episodes
    assert possible(result.policy(plant.start()))
