"""The parts, against known answers."""

import math

import numpy as np
import pytest

import epochq
from epochq import Sensor, Simulation, Spec, Step
from epochq.controller.fitted.identify import global_model
from epochq.controller.fitted.noise import Noise, Whitener
from epochq.controller.fitted.regression import Bends, fit
from epochq.controller.fitted.riccati import riccati
from epochq.controller.fitted.samples import CAPACITY, thinned
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.sweep import sweep
from epochq.controller.fitted.table import Grid
from epochq.controller.fitted.terms import Factor
from epochq.controller.ticks import tick_dtype

LINE = Spec(actions=2, sensors=(Sensor("x"),))
PENDULUM = Spec(actions=2, sensors=(Sensor("angle", -math.pi, math.pi, wraps=True), Sensor("spin", -8, 8)))


def test_the_riccati_sweep_of_an_integrator_is_the_golden_ratio():
    one = np.ones((1, 1))
    assert riccati(one, one, one, one, 10).item() == pytest.approx((1 + math.sqrt(5)) / 2)


@pytest.mark.parametrize("doublings", [1, 3, 9])
def test_the_riccati_sweep_is_the_plain_recursion(doublings):
    rng = np.random.default_rng(0)
    a, b, q, r = rng.normal(size=(4, 4)), rng.normal(size=(4, 2)), np.diag([1.0, 2, 3, 4]), np.diag([1.0, 5])
    p = np.zeros((4, 4))
    for _ in range(2**doublings):
        p = q + a.T @ p @ a - a.T @ p @ b @ np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        p = (p + p.T) / 2
    assert riccati(a, b, q, r, doublings) == pytest.approx(p, rel=1e-5)


def test_the_riccati_sweep_of_a_plant_that_cannot_be_held_is_refused():
    one = np.ones((1, 1))
    with pytest.raises(np.linalg.LinAlgError):
        riccati(2 * one, 0 * one, one, one, 12)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_whitener_is_the_inverse_of_a_dense_cholesky_factor(order):
    ticks = np.array([0, 1, 2, 3, 5, 6, 11, 12, 13])
    differences = np.diff(np.eye(20), order, axis=0)[ticks]
    covariance = np.eye(9) + 1.4 ** (2 * order) * differences @ differences.T
    whiten = Whitener(ticks, np.ones(9), order, Noise(1.4), np.zeros(9))
    assert np.allclose(whiten(np.eye(9)), np.linalg.inv(np.linalg.cholesky(covariance)))
    assert whiten.log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])


def regression(formula):
    """Fitted to three inputs, of which the formula may use two."""
    rng = np.random.default_rng(0)
    inputs = np.column_stack([np.ones(300), rng.uniform(-1, 1, (300, 3))])
    target = formula(inputs[:, 1], inputs[:, 2]) + 0.01 * rng.normal(size=300)
    lines = [Factor(index, 0.0, 1.0) for index in (1, 2, 3)]
    whiten, bends = (
        Whitener(np.arange(300), np.ones(300), 1, Noise(0.0), np.zeros(300)),
        Bends.of(inputs, lines, range(0)),
    )
    return fit(inputs, target, whiten, dict.fromkeys(lines, 10.0), bends=bends)


def test_the_regression_recovers_a_formula_and_its_noise():
    found = regression(lambda x, y: 0.5 + 2 * x - 3 * x * y)
    terms = [tuple(factor.input for factor in term) for term in found.terms]
    assert dict(zip(terms, found.coefficients, strict=True)) == pytest.approx(
        {(): 0.5, (1,): 2, (1, 2): -3}, abs=0.01
    )
    assert math.sqrt(found.variance) == pytest.approx(0.01, rel=0.2)


def test_the_regression_of_a_line_extrapolates():
    found = regression(lambda x, y: x - y)
    assert found.on(np.array([[1.0, 30, -20, 10]])) == pytest.approx(50, abs=0.2)


def episodes(move, start, count, ticks=150, delay=0.0, noise=0.0):
    """Samples of a plant that is pushed one way or the other at random. `move` gives its next state."""
    rng, batches = np.random.default_rng(0), []
    for episode in range(1, count + 1):
        state, pushes = rng.uniform(-1, 1, 2) * start, [0.0] * 40
        samples = np.zeros(ticks, tick_dtype(2, 0))
        samples["episode"], samples["step"], samples["trusted"] = episode, range(ticks), True
        samples["action"] = rng.integers(2, size=ticks)
        samples["applied"] = [-1, *samples["action"][:-1]]
        for tick, action in enumerate(samples["action"]):
            samples["readings"][tick] = state + noise * rng.normal(size=2)
            pushes = [2.0 * action - 1, *pushes[:-1]]
            state = np.array(move(*state, np.interp(delay, range(40), pushes)))
        batches.append(samples)
    return np.concatenate(batches)


def only_first_sensor(samples):
    fewer = np.zeros(len(samples), tick_dtype(1, 0))
    for name in ("episode", "step", "trusted", "action", "applied"):
        fewer[name] = samples[name]
    fewer["readings"] = samples["readings"][:, :1]
    return fewer


def spring(x, speed, push):
    speed += 0.1 * (push - x - 0.3 * speed)
    return x + 0.1 * speed, speed


def leak(x, unused, push):
    return x + 0.1 * (push - x), unused


@pytest.mark.parametrize("delay", [0, 3, 30])
@pytest.mark.parametrize(("move", "order"), [(leak, 1), (spring, 2)])
def test_a_linear_plants_order_and_delay_are_found(move, order, delay):
    samples = only_first_sensor(episodes(move, 1, 3, delay=delay, noise=1e-4))
    model = global_model(Series(LINE, samples), 8).model
    assert np.diff(model.first).tolist() == [order]
    assert model.drive.mean_delay == pytest.approx(delay, abs=0.1)


def swing(angle, spin, push):
    return angle + 0.05 * spin, spin + 0.05 * (6 * push - 10 * np.sin(angle) - 0.3 * spin)


def swings(count, **flaws):
    samples = episodes(swing, 3, count, **flaws)
    samples["readings"][:, 0] = (samples["readings"][:, 0] + math.pi) % math.tau - math.pi
    return samples


def worst_error(model):
    points, push = np.random.default_rng(0).uniform(-3, 3, (200, 2)), np.ones((200, 1))
    after = model.predict(model.states(points, push[0]), push)[:, model.values]
    errors = after - np.column_stack(swing(*points.T, 1))
    return np.abs((errors + math.pi) % math.tau - math.pi).max()


@pytest.mark.parametrize("delay", [0, 0.5, 1, 1.25, 3])
def test_a_nonlinear_plant_and_its_delay_are_found(delay):
    model = global_model(Series(PENDULUM, swings(3, delay=delay)), 8).model
    assert model.drive.mean_delay == pytest.approx(delay, abs=0.3)
    assert worst_error(model) < 0.02


def test_noise_is_recognised_and_the_fit_is_far_better_than_one_reading():
    found = global_model(Series(PENDULUM, swings(6, delay=2, noise=0.1)), 8)
    assert found.model.drive.mean_delay == pytest.approx(2, abs=0.3)
    assert found.sensor_noise == pytest.approx([0.1, 0.1], rel=0.5)
    assert worst_error(found.model) < 0.06


@pytest.mark.parametrize("glitch", [7.0, 9999.0, 1e300])
def test_one_wild_reading_does_not_spoil_the_fit(glitch):
    samples = swings(4)
    samples["readings"][220, 1] = glitch
    assert worst_error(global_model(Series(PENDULUM, samples), 8).model) < 0.04


def test_no_transition_spans_an_untrusted_tick_or_two_episodes():
    samples = swings(2, ticks=6)
    samples["trusted"][3] = False
    assert Series(PENDULUM, samples).rows(1).tolist() == [1, 2, 4, 5, 7, 8, 9, 10, 11]


def test_the_store_is_bounded_and_keeps_rare_samples_through_a_flood():
    store = rare = swings(1, ticks=40)
    still = swings(1, ticks=2000)
    still["readings"] *= 1e-3
    for episode in range(2, 20):
        still["episode"] = episode
        store = thinned(np.concatenate([store, still]))
    assert CAPACITY / 2 < len(store) <= CAPACITY
    assert np.array_equal(store[: len(rare)], rare)
    assert store[-1] == still[-1]


def test_a_belts_values_are_the_discounted_reward():
    class Belt(Simulation):
        spec = Spec(
            actions=2,
            sensors=(Sensor("x", 0, 200, bins=200),),
            judge=lambda x, values: (1.0 * (x[:, 0] > 199), x[:, 0] > 199),
            max_steps=50,
        )

        def start(self):
            self.x = 0.5
            return [self.x]

        def step(self, action):
            self.x += action
            return Step([self.x])

    def pay(values):
        rewards, ended = Belt.spec.judge(values, ())
        return rewards[None], ended[None]

    controller, grid = epochq.train(Belt(), 1).policy.controller, Grid.of([np.arange(0.5, 200)], np.zeros(1))
    table = sweep(controller.model, controller.commands.levels, grid, 1, pay, 0.99)
    assert table.worth[0, 1:] == pytest.approx(0.99 ** np.arange(198, -1, -1), rel=0.01)  # the rim is charged
