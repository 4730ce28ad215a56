"""One impossible reading is dropped, and a real one never is."""

import numpy as np
import pytest

from epochq import Sensor
from epochq.plants.glitches import GlitchFilter


def filtered(values, limits=(5, 65)):
    glitches = GlitchFilter([Sensor("free"), Sensor("temperature", limits=limits)])
    glitches.start((0.0, values[0]))
    return [values[0], *(glitches((1e3 * n, value))[1] for n, value in enumerate(values[1:]))]


@pytest.mark.parametrize("limits", [(5, 65), (-np.inf, 65), (0, 120)])
def test_a_lone_glitch_gives_way_to_the_last_sound_value(limits):
    assert filtered([50] * 5 + [50.5, 85, 51, -127, 51.5], limits)[5:] == [50.5, 50.5, 51, 51, 51.5]


def test_a_leap_that_stays_is_believed_one_tick_later():
    assert filtered([50, 50.5, 80, 80]) == [50, 50.5, 50.5, 80]


def test_a_known_error_code_may_come_twice_and_no_more():
    assert filtered([50, 99, 50, 99, 99, 99]) == [50, 50, 50, 50, 50, 99]
    assert filtered([50, 85, 85, 85]) == [50, 50, 50, 85]


def test_a_false_start_does_not_blind_it():
    assert filtered([85, 25, 25, 85, 25]) == [85, 25, 25, 25, 25]


@pytest.mark.parametrize("seed", range(5))
def test_a_reading_that_runs_away_is_never_held_back(seed):
    rng = np.random.default_rng(seed)
    values = (30 + np.cumsum(rng.uniform(0.7, 1.3, 30) * 0.01 * 1.8 ** np.arange(30))).tolist()
    assert filtered(values) == values


def test_a_sensor_that_really_leaps_is_held_back_only_once():
    assert filtered([10] * 5 + [40, 41, 10, 45, 70])[5:] == [10, 41, 10, 45, 70]


@pytest.mark.parametrize(("last", "glitch"), [(80, 85), (82, 85), (80, 86)])
def test_a_short_leap_past_a_limit_is_a_glitch_if_the_sensor_is_slow(last, glitch):
    climb = np.arange(last - 7, last + 1).tolist()
    assert filtered([*climb, glitch, last], (0, 84)) == [*climb, last, last]


def test_a_steady_climb_through_a_limit_is_believed_even_at_an_error_code():
    assert filtered(list(range(75, 88)), (0, 84)) == list(range(75, 88))
