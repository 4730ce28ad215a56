import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epochq.controller.discretizer import STATE_BUDGET, Discretizer, table_edges
from epochq.controller.errors import BadInput
from epochq.controller.plant import Sensor, Spec
from epochq.controller.policy import TablePolicy


def spec(*sensors):
    return Spec(actions=2, sensors=sensors)


def test_edges_are_taken_as_given_and_bins_cut_the_range_evenly():
    edges = table_edges(
        spec(Sensor("a", edges=(-1, 3)), Sensor("b", 0, 4, bins=4), Sensor("c", 0, 1, bins=1))
    )
    assert edges == ((-1, 3), (1, 2, 3), ())


@pytest.mark.parametrize("count", range(1, 7))
@pytest.mark.parametrize(
    "ends", [(-1, 1), (0, math.inf), (-math.inf, 5), (-math.inf, math.inf), (-1e308, 1e308)]
)
def test_default_bins_rise_inside_the_range_and_keep_to_the_budget(count, ends):
    edges = table_edges(spec(*[Sensor(f"s{index}", *ends) for index in range(count)]))
    assert 100 <= Discretizer(edges).states <= 3 * STATE_BUDGET
    for axis in edges:
        assert ends[0] < axis[0] and axis[-1] < ends[1] and all(np.diff(axis) > 0)


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([-1.0, 0.0, 3.0]), min_size=3, max_size=3))
def test_the_index_is_the_policys_state(readings):
    edges = ((-1.0, 0.0, 3.0), (), (0.0,))
    assert Discretizer(edges).index(readings) == TablePolicy(np.zeros(8), np.zeros(8), edges).state(readings)


def test_readings_out_of_range_are_clipped_and_counted():
    sensors = (Sensor("a", 0, 4, bins=4), Sensor("b", 0, 2, bins=2))
    cells = Discretizer(table_edges(spec(*sensors)), sensors)
    assert (cells.index([4, 0]), cells.clipped) == (6, 0)
    assert (cells.index([9, -1]), cells.clipped) == (6, 2)


def test_a_table_too_large_is_refused_with_its_size():
    with pytest.raises(BadInput, match=r"1,000,000,000,000 states.*a has 1,000,000,000,000"):
        table_edges(spec(Sensor("a", 0, 1, bins=10**12)))
    with pytest.raises(BadInput, match=r"100,000 sensors.*fewer sensors"):
        table_edges(spec(*[Sensor("a")] * 100_000))
