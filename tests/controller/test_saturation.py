"""A setpoint is called unreachable when it is, and not while a slow plant is still on its way."""

import math
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epochq.controller.plant import Sensor, Setpoint, Spec
from epochq.controller.saturation import SaturationWatch, Stretch
from epochq.controller.ticks import TickRing


class Heated:
    """Two lags and a dead time, under a proportional control that knows that full power gives `most`."""

    def __init__(
        self, lag=30.0, probe_lag=0.01, delay=0, noise=0.0, step=1e-9, most=10.0, relay=False, look_every=25
    ):
        self.lag, self.noise, self.step, self.most, self.relay = lag, noise, step, most, relay
        self.probe, self.probe_lag = 0.0, probe_lag
        spec = Spec(
            actions=2,
            sensors=(Sensor("other"), Sensor("warmth")),
            max_steps=3000,
            action_values=((0.0,), (1.0,)),
            actuator_names=("heater",),
            actuator_ranges=() if relay else ((0.0, 1.0),),
            setpoints=(Setpoint("warmth", 1, -20.0, 20.0, 0.2),),
        )
        self.ring, self.watch, self.look_every = TickRing(spec), SaturationWatch(spec), look_every
        self.run = SimpleNamespace(tick_ring=lambda: self.ring, realtime=False, endless=True)
        self.watch.started(self.run)
        self.level, self.pipe, self.rng = 0.0, deque([0.0] * delay), np.random.default_rng(0)

    def hold(self, setpoint, ticks):
        """Returns all that was reported meanwhile."""
        reported = []
        self.ring.aim((setpoint,))
        for tick in range(1, ticks + 1):
            reading = round(self.rng.normal(self.probe, self.noise) / self.step) * self.step
            power = min(max(setpoint / self.most + 0.1 * (setpoint - reading), 0.0), 1.0)
            action = int(reading < setpoint) if self.relay else (power,)
            self.ring.append(0.0, 1, tick, action, action, 0.0, 0.0, True, False, [0.0, reading])
            self.pipe.append(action if self.relay else power)
            self.level += (self.most * self.pipe.popleft() - self.level) * -math.expm1(-1 / self.lag)
            self.probe += (self.level - self.probe) * -math.expm1(-1 / self.probe_lag)
            if tick % self.look_every == 0 or tick == ticks:
                self.watch.paused(self.run)
                reported += self.watch.findings(now=True)
        return reported


PLANTS = {
    "lag": st.floats(2, 300),
    "probe_lag": st.floats(0.01, 60),
    "delay": st.integers(0, 30),
    "noise": st.sampled_from([0.0, 0.02, 0.1]),
    "step": st.sampled_from([1e-9, 0.1]),
    "relay": st.booleans(),
}


@settings(max_examples=25)
@given(setpoint=st.floats(0.5, 9.9), **PLANTS)
def test_one_that_is_in_reach_is_never_reported(setpoint, **plant):
    assert not Heated(**plant).hold(setpoint, 1200)


@settings(max_examples=25)
@given(setpoint=st.floats(11, 20), **PLANTS)
def test_one_that_is_out_of_reach_is(setpoint, **plant):
    found = Heated(**plant).hold(setpoint, int(150 + 6 * (plant["lag"] + plant["probe_lag"])))[-1]
    assert found._replace(level=10) == ("warmth", setpoint, 10, "heater", 1.0) and 9 < found.level < 10.2


def test_a_plant_far_slower_than_its_episodes_is_given_time():
    assert not Heated(lag=5000, noise=0.05, step=0.1).hold(9.5, 6000)


def test_a_reading_that_never_moves_is_reported_after_a_tenth_of_an_episode():
    plant = Heated()
    assert not plant.hold(-5, 275)
    assert str(plant.hold(-5, 50)[-1]) == (
        "the setpoint warmth = -5 cannot be reached: "
        "with heater at its limit of 0, the reading levels off at 0"
    )


def test_a_load_is_warned_of_once_and_forgotten_when_the_setpoint_is_held_again(caplog):
    plant = Heated(noise=0.02)
    assert not plant.hold(8, 5000)
    plant.most = 6
    assert plant.hold(8, 1000)[-1].level == pytest.approx(6, abs=0.05)
    assert len(caplog.records) == 1
    assert not plant.hold(3, 300) and plant.watch.findings()
    plant.most = 10
    plant.hold(8, 300)
    assert not plant.watch.findings()


def test_a_change_of_setpoint_between_two_looks_hides_nothing():
    plant = Heated(look_every=10**6)
    plant.watch.paused, look = lambda _: None, plant.watch.paused
    for setpoint in (4, 15, 2):
        plant.hold(setpoint, 300)
    look(plant.run)
    assert [found.setpoint for found in plant.watch.findings()] == [15]


@given(st.lists(st.integers(1, 3000), max_size=8))
def test_a_stretch_is_thinned_evenly_however_it_comes(sizes):
    stretch = Stretch()
    for size in sizes:
        stretch.extend(np.arange(stretch.ticks, stretch.ticks + size).repeat(2).reshape(-1, 2))
    assert len(stretch.rows) <= 1024 and len(set(np.diff(stretch.rows[:, 0]))) <= 1
