"""The fit, on plants whose equations the tests know."""

import math

import numpy as np
import pytest

from epochq.controller.fitted.dynamics import Dynamics, fit_dynamics
from epochq.controller.fitted.noise import Whitener
from epochq.controller.fitted.samples import CAPACITY, merged, transitions
from epochq.controller.fitted.terms import action_features
from epochq.controller.plant import Sensor, Spec
from epochq.controller.ticks import tick_dtype

SPEC = Spec(actions=2, sensors=(Sensor("angle", -math.pi, math.pi, wraps=True), Sensor("spin", -8, 8)))
FEATURES = action_features(SPEC)


def swing(angle, spin, push):
    return angle + 0.05 * spin, spin + 0.05 * (6 * push - 10 * np.sin(angle) - 0.3 * spin)


def episode(seed, ticks=150, delay=0.0, noise=0.0):
    rng, rows, pushes, action = np.random.default_rng(seed), [], [0.0] * 6, -1
    state = rng.uniform(-3, 3, 2)
    for tick in range(ticks):
        angle, spin = state + noise * rng.normal(size=2)
        rows.append(
            (0, 1, tick, 0, action, 0, 0, True, False, [math.remainder(angle, math.tau), spin], [], [])
        )
        action = rng.integers(2)
        pushes.insert(0, 2.0 * action - 1)
        state = np.array(swing(*state, np.interp(delay, range(6), pushes[:6])))
    return np.array(rows, tick_dtype(2, 0))


def fitted(episodes):
    samples = np.concatenate([transitions(ticks, SPEC, 10**6 * n) for n, ticks in enumerate(episodes)])
    ranges = np.array([-math.pi, -8]), np.array([math.pi, 8]), np.array([math.tau, 0])
    work = fit_dynamics(samples, FEATURES, *ranges, Dynamics.unknown(2))
    try:
        while True:
            next(work)
    except StopIteration as finished:
        return finished.value


def worst_error(dynamics):
    points = np.random.default_rng(0).uniform(-3, 3, (200, 2))
    return np.abs(dynamics.successors(points, FEATURES[1]) - np.column_stack(swing(*points.T, 1))).max()


@pytest.mark.parametrize("delay", [0, 0.5, 1, 1.25, 2, 3])
def test_a_nonlinear_plant_and_its_delay_are_found(delay):
    dynamics = fitted([episode(seed, delay=delay) for seed in range(3)])
    assert dynamics.delay[0] == delay
    assert worst_error(dynamics) < 0.005


def test_noise_is_recognised_and_the_fit_is_far_better_than_one_reading():
    dynamics = fitted([episode(seed, delay=2, noise=0.1) for seed in range(6)])
    assert dynamics.delay[0] == 2
    assert dynamics.memories.min() >= 0.8
    assert worst_error(dynamics) < 0.04


@pytest.mark.parametrize("glitch", [7.0, 9999.0, 1e300, math.nan])
def test_one_wild_reading_does_not_spoil_the_fit(glitch):
    episodes = [episode(seed) for seed in range(4)]
    episodes[1]["readings"][70, 1] = glitch
    assert worst_error(fitted(episodes)) < 0.02


def test_no_sample_spans_a_gap_or_knows_the_actions_before_it():
    ticks = episode(0, 10)
    ticks[5, -1] = False
    samples = transitions(ticks, SPEC, 0)
    assert samples["serial"].tolist() == [1, 2, 3, 4, 6, 7, 8, 9]
    assert samples["actions"][5].tolist() == [ticks[7, 3], ticks[6, 3], -1, -1, -1]


def test_the_store_is_bounded_and_keeps_rare_samples_through_a_flood():
    store = transitions(episode(0, 40), SPEC, 0)
    rare, still = store["after"].copy(), episode(1, 2000)
    still[:, :2] *= 1e-3
    for number in range(1, 20):
        store = merged(store, transitions(still, SPEC, 10**6 * number))
    assert CAPACITY - 30 < len(store) <= CAPACITY
    assert np.array_equal(store["after"][: len(rare)], rare)
    assert store["serial"][-1] > 19 * 10**6


def test_whitening_inverts_the_noises_covariance_and_has_the_right_transpose():
    whiten = Whitener(0.8, np.array([False, True, True, False, True]), np.ones(5))
    neighbours = np.diag([1, 1, 0, 1], 1)
    matrix, column = whiten(np.eye(5)), np.arange(5.0)
    assert np.allclose(matrix @ (1.64 * np.eye(5) - 0.8 * (neighbours + neighbours.T)) @ matrix.T, np.eye(5))
    assert np.allclose(whiten.back(column), matrix.T @ column)
    assert np.allclose(whiten.squares(np.eye(5), column), ((matrix * column) ** 2).sum(0))
