"""Holding setpoints. How it compares with the best PID is measured in benchmarks/tracking."""

import functools

import pytest

import epochq
from benchmarks.tracking.steps import Rig, run_steps
from tests.parts import ROOT

RIGS = ROOT / "benchmarks/tracking"


@functools.cache
def trained(name, episodes=2, **settings):
    return epochq.train(
        RIGS / f"{name}.toml", episodes, settings={k.replace("__", "."): v for k, v in settings.items()}
    )


def stepped(name, policy):
    policy.reset()
    return run_steps(Rig(RIGS / f"{name}.toml"), lambda readings, wanted: policy(readings, setpoints=wanted))


@pytest.mark.parametrize(
    ("name", "pids_error"),
    [("servo", 0.029), ("tank", 0.0305), ("heater", 0.071), ("arm", 0.04), ("two-zones", 0.04)],
)
def test_it_holds_each_setpoint_under_an_unseen_load(name, pids_error):
    result = trained(name)
    figures = stepped(name, result.policy)[1]
    assert figures.error < pids_error and figures.steady_steps < 2 and figures.travel < 0.02
    assert not figures.past_limits and {episode.outcome for episode in result.episodes} == {"truncated"}
