"""Tunes PIDs from logged ticks: linear (ARX) models of each loop, and then a search in the frequency domain.

The gains give the least error after a setpoint step and a load step, within bounds on the peak sensitivity
and on the actuator's travel. Inside this file time is in ticks, a reading is a share of its setpoint's range,
and a command is a share of its actuator's.
"""

import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from epochq.controller.baselines.pid_policy import Tuning, Wiring
from epochq.controller.plant import Floats, Spec
from epochq.controller.setpoints import ticks_per_setpoint

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
ROWS_PER_WEIGHT = 4
PARTS = 2
"""Of a setpoint's range. Each has a model, and the gains must suit them all."""
SETPOINT_STEP, LOAD_STEP = 0.4, 0.15
MOST_SENSITIVITY = 1.7
MOST_TRAVEL = 0.01
"""A tick, on average."""
ROUNDS, CANDIDATES, ELITE = 10, 200, 16
LOWEST, HIGHEST = np.log([0.003, 1, 0.1, 0.1, 0.2]), np.log([100, 3000, 100, 10, 1])
"""Of |kp|, the integral, derivative and filter times in steps of the model, and b."""
FREQUENCIES = np.r_[np.geomspace(1e-5, 0.3, 120), np.linspace(0.32, math.pi, 80)]
"""In radians for a step of the model."""


class Model(NamedTuple):
    """One reading, from its own past and all the commands'. Weights are for the latest step first."""

    own: Floats
    commands: Floats
    """A row for each actuator."""
    noise: float
    stride: int
    """The ticks in one of its steps."""

    def step_responses(self, ticks: int) -> Floats:
        """The furthest that a step of each actuator moves the reading in that time, with its sign."""
        past, pushes = np.zeros_like(self.commands), self.commands.cumsum(axis=1)
        furthest = past[:, 0]
        for step in range(min(max(ticks // self.stride, len(self.own)), 200)):
            reading = past @ self.own + pushes[:, min(step, len(self.own) - 1)]
            past = np.c_[reading, past[:, :-1]]
            furthest = np.where(abs(reading) > abs(furthest), reading, furthest)
        return furthest


def tune(
    spec: Spec, readings: Floats, commands: Floats, follows: NDArray[np.bool_]
) -> Generator[None, None, Tuning | None]:
    """In slices. Returns None if the ticks are too few, or no PID steadies the models.

    Each row has the setpoints' readings, the commands that led to them, and whether it follows from the row
    before.
    """
    wiring, horizon = Wiring.of(spec), ticks_per_setpoint(spec)
    widths, spans = np.array([each.high - each.low for each in spec.setpoints]), wiring.spans
    models: list[list[Model]] = [[] for _ in widths]
    for own, column, setpoint, turn in zip(models, readings.T, spec.setpoints, wiring.turns, strict=True):
        width = setpoint.high - setpoint.low
        unwrapped = np.unwrap(column, period=turn) if turn < math.inf else column
        for part in itertools.pairwise(np.linspace(setpoint.low, setpoint.high, PARTS + 1)):
            outside = abs(column - column.clip(*part)) / width
            if not (model := (yield from _fit(unwrapped / width, commands / spans, follows, outside))):
                return None
            own.append(model)
    responses = np.array([own[0].step_responses(horizon) for own in models])
    leaders, shares = _pair(responses)
    gains = []
    for own, leader, width in zip(models, leaders, widths, strict=True):
        # A held output is late by half its hold, and one with a rate limit by the time to meet a load.
        late = (wiring.hold - 1) / 2 + LOAD_STEP * spans[leader] / wiring.steps[leader]
        if not (found := (yield from _search(own, leader, late, horizon))):
            return None
        kp, *times, b = found
        integral_s, derivative_s, filter_s = np.multiply(times, wiring.period_s)
        kp *= spans[leader] / width
        gains.append((kp, kp / integral_s, kp * derivative_s, filter_s, b))
    shares *= spans / spans[leaders, None]
    return Tuning(np.array(gains), shares, shares @ commands[follows].mean(axis=0))


def _fit(
    reading: Floats, commands: Floats, follows: NDArray[np.bool_], outside: Floats
) -> Generator[None, None, Model | None]:
    """By least squares, at the order with the best Akaike criterion. Rows `outside` its part count less."""
    stride = _stride(reading)
    blocks = len(reading) // stride
    series = np.c_[
        reading[stride - 1 :: stride], commands[: blocks * stride].reshape(blocks, stride, -1).mean(axis=1)
    ]
    series -= series.mean(axis=0)
    unbroken = np.asarray(follows[: blocks * stride].reshape(blocks, stride).all(axis=1))
    for most in reversed([order for order in ORDERS if order < blocks]):
        whole = sliding_window_view(unbroken[1:], most).all(axis=1)
        if whole.sum() >= ROWS_PER_WEIGHT * (most * series.shape[1] + 1):
            break
    else:
        return None
    windows = sliding_window_view(series, most + 1, axis=0)[whole][..., ::-1]
    trust = 1 / (1 + 10 * outside[stride - 1 :: stride][most:][whole])
    target, fits = trust * windows[:, 0, 0], []
    for order in ORDERS[: ORDERS.index(most) + 1]:
        pushes = windows[:, 1:, :order].reshape(len(target), -1)
        inputs = trust[:, None] * np.c_[windows[:, 0, 1 : order + 1], pushes, np.ones(len(target))]
        weights = np.linalg.solve(inputs.T @ inputs + 1e-9 * np.eye(inputs.shape[1]), inputs.T @ target)
        misses = target - inputs @ weights
        criterion = len(target) * math.log(misses @ misses + 1e-30) + 2 * len(weights)
        noise = float(np.median(abs(misses) / trust))
        fits.append((criterion, Model(weights[:order], weights[order:-1].reshape(-1, order), noise, stride)))
        yield
    return min(fits, key=lambda fit: fit[0])[1]


def _stride(reading: Floats) -> int:
    """The ticks in a step of the model: enough for the reading to move in eight such steps."""
    stride = 1
    while len(reading) > 200 * stride and np.std(reading[8 * stride :] - reading[: -8 * stride]) < (
        0.15 * np.std(reading)
    ):
        stride *= 2
    return stride


def _pair(responses: Floats) -> tuple[list[int], Floats]:
    """Each loop's own actuator, and the signs with which those and any spare ones follow the loops."""
    loops, actuators = responses.shape
    strengths = abs(responses).tolist()
    leaders = max(
        itertools.permutations(range(actuators), loops),
        key=lambda choice: math.prod(row[actuator] for row, actuator in zip(strengths, choice, strict=True)),
    )
    shares = np.zeros_like(responses)
    for actuator in range(actuators):
        loop = leaders.index(actuator) if actuator in leaders else abs(responses[:, actuator]).argmax()
        shares[loop, actuator] = math.copysign(1, responses[loop, actuator] * responses[loop, leaders[loop]])
    return list(leaders), shares


def _search(
    models: list[Model], actuator: int, late: float, horizon: int
) -> Generator[None, None, tuple[float, ...] | None]:
    """kp, the integral, derivative and filter times, and b, by the cross-entropy method from either sign."""
    rng, best, least = np.random.default_rng(0), None, math.inf
    for sign in (1, -1):
        logs = rng.uniform(LOWEST, HIGHEST, (4 * CANDIDATES, len(LOWEST)))
        for _ in range(ROUNDS):
            candidates = np.exp(logs) * (sign, *[models[0].stride] * 3, 1)
            costs = np.sum([_costs(model, actuator, candidates, late, horizon) for model in models], axis=0)
            if costs.min() < least:
                best, least = tuple(candidates[costs.argmin()].tolist()), costs.min()
            elite = logs[costs.argsort()[: min(ELITE, np.isfinite(costs).sum())]]
            if not len(elite):
                break
            spread = rng.normal(0, elite.std(axis=0) + 0.03, (CANDIDATES, len(LOWEST)))
            logs = np.clip(rng.choice(elite, CANDIDATES) + spread, LOWEST, HIGHEST)
            yield
    return best


def _costs(model: Model, actuator: int, candidates: Floats, late: float, horizon: int) -> Floats:
    """Infinite for an unstable loop. The peak of an error's spectrum stands in for its absolute integral."""
    kp, integral, derivative, lag, b = candidates.T[..., None]
    lags = np.exp(-1j * np.outer(FREQUENCIES, np.arange(1, len(model.own) + 1)))
    poles = 1 - lags @ model.own
    plant = lags @ model.commands[actuator] / poles * np.exp(-1j * FREQUENCIES * late / model.stride)
    difference = 1 - np.exp(-1j * FREQUENCIES / model.stride)
    summed = (1 - difference) / (integral * difference)
    feedback = kp * (1 + summed + derivative * difference / (1 + lag * difference))
    sensitivity = 1 / (1 + plant * feedback)
    command = kp * (b + summed) * sensitivity

    def peak(spectrum: NDArray[np.complex128]) -> Floats:
        peaks: Floats = abs(spectrum).max(axis=1)
        return peaks

    error = SETPOINT_STEP * peak((1 - plant * command) / difference)
    error += LOAD_STEP * peak(plant * sensitivity / difference)
    noise_gain = abs(kp * (1 + derivative / (lag + 0.5)))[:, 0]
    travel = SETPOINT_STEP * peak(command) / horizon + model.noise * noise_gain
    excess = np.maximum(peak(sensitivity) / MOST_SENSITIVITY, 1) ** 2 * np.maximum(travel / MOST_TRAVEL, 1)
    # Nyquist: a stable loop's characteristic polynomial starts positive, and makes no net turn about zero.
    phase = np.unwrap(np.angle(poles * (1 - lags[:, 0]) / sensitivity))
    stable = (abs(phase[:, [0, -1]]) < math.pi / 2).all(axis=1)
    return np.where(stable, error * excess, math.inf)
