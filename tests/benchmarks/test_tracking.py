"""The search for the best PID must see the very test that a policy gets."""

import numpy as np
import pytest

from benchmarks.tracking import best_pid, twin
from benchmarks.tracking.steps import Rig, run_steps
from tests.parts import ROOT


def rig_named(name):
    return Rig(ROOT / f"benchmarks/tracking/{name}.toml")


@pytest.mark.parametrize("name", ["servo", "two-zones"])
def test_the_compiled_search_and_the_plant_agree(name):
    rig = rig_named(name)
    front = best_pid.search(rig, generations=10)
    loops = [twin.Loop(*row) for row in front["loops"][-1].tolist()]
    _, figures = run_steps(rig, twin.controller_of(rig, loops))
    assert (figures.error, figures.travel) == pytest.approx((front["errors"][-1], front["travels"][-1]))
    assert figures.error < 0.15 and not figures.past_limits
    assert (np.diff(front["errors"]) <= 0).all() and (np.diff(front["travels"]) >= 0).all()


def test_the_load_comes_with_the_fourth_setpoint():
    traces, figures = run_steps(rig_named("servo"), lambda readings, setpoints: [setpoints[0] - readings[0]])
    offsets = (traces.setpoints - traces.truth)[149::150, 0]
    assert offsets == pytest.approx([0, 0, 0, 0.3, 0.3, 0.3], abs=0.05)
    assert figures.steady_steps > 150
