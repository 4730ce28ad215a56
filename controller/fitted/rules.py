"""A black box's reward and endings, learned from samples, in the shape of a declared judge."""

import math

import numpy as np
from numpy.typing import NDArray

from epochq.controller.fitted.dynamics import weights_of
from epochq.controller.fitted.noise import Whitener
from epochq.controller.fitted.regression import dictionary, fit
from epochq.controller.fitted.samples import Samples
from epochq.controller.fitted.terms import COEFFICIENT, Judge, inputs_of, outputs, term
from epochq.controller.fitted.work import Work
from epochq.controller.jit import lean
from epochq.controller.plant import Floats, Sensor

Limit = tuple[int, float, float, float]
"""(sensor, side, bound, reward): the episode ends with that reward when side * reading > bound."""

_CONVINCING = 6
_MOST_SPOTS = 128
_SPOT_RADIUS = 0.2  # as a share of the table's ranges
_NOISY_SHARE = 0.002  # of the surviving samples may lie past a limit


def find_limits(
    samples: Samples, sensors: tuple[Sensor, ...], sceptical: bool = False
) -> tuple[list[Limit], Samples]:
    """The fewest single-sensor limits that explain the endings, and the endings that none explains.

    One crash into an obstacle looks just like a limit. A sceptic wants more, or the end of the range nearby.
    """
    ends, live = samples[samples["terminated"]], samples["after"][~samples["terminated"]]
    if not len(ends) or not len(live):
        return [], ends
    live = np.sort(np.ascontiguousarray(live.T), axis=1)
    slack = int(_NOISY_SHARE * live.shape[1])
    limits: list[Limit] = []
    while len(ends):
        options = []
        for index, sensor in enumerate(sensors):
            for side, reached in ((-1.0, -live[index, slack]), (1.0, live[index, -1 - slack])):
                past = side * ends["after"][:, index] > reached
                if past.any() and not sensor.wraps:
                    prizes = ends["reward"] > 0
                    past &= prizes == (prizes[past].mean() > 0.5)
                    # Of two sensors that explain as much, the one that has used more of its range.
                    used = (live[index, -1] - live[index, 0]) / (sensor.high - sensor.low)
                    bound = reached / 2 + np.min(side * ends["after"][past, index]) / 2
                    gap = max(side * sensor.low, side * sensor.high) - bound
                    if not sceptical or past.sum() >= _CONVINCING or gap < 0.1 * (sensor.high - sensor.low):
                        options.append((int(past.sum()), used, index, side, bound, past))
        if not options:
            break
        _, _, index, side, bound, past = max(options, key=lambda option: option[:4])
        limits.append((index, side, float(bound), float(ends["reward"][past].mean())))
        ends = ends[~past]
    return limits, ends


def learn_judge(
    samples: Samples,
    sensors: tuple[Sensor, ...],
    features: Floats,
    low: Floats,
    high: Floats,
    periods: Floats,
    sceptical: bool,
) -> Work[Judge]:
    """Rewards by regression. An ending is past a limit, or nearer to a known ending than to a survival."""
    limits, spots = find_limits(samples, sensors, sceptical)
    yield
    live = samples[~samples["terminated"]]
    least, most = (live["reward"].min(), live["reward"].max()) if len(live) else (0.0, 0.0)
    reward = term()[None]
    reward[0, COEFFICIENT] = least
    if least < most:
        inputs, target = (
            inputs_of(live["after"], periods, features[live["actions"][:, 0]]),
            live["reward"].copy(),
        )
        offer, weights = (yield from dictionary(inputs, low, high, periods, _jumps(live))), weights_of(live)
        whiten = Whitener(0.0, np.zeros(len(live), bool), weights)
        reward = yield from fit(offer, target, whiten, float(weights.sum()), 0.01 * float(target.var()))
    spots = spots[-_MOST_SPOTS:]
    ended, survived = spots["after"] / (high - low), live["after"] / (high - low)
    margin = 0.1 * (most - least)

    def judge(readings: Floats, action: int) -> tuple[Floats, NDArray[np.bool_]]:
        rewards = outputs(reward, inputs_of(readings, periods, features[action]), 1)[:, 0]
        rewards = np.clip(rewards, least - 10 * margin, most + margin)
        nearest = np.empty(len(readings), np.int64)
        _nearest_ending(np.ascontiguousarray(readings / (high - low)), ended, survived, nearest)
        terminated = nearest >= 0
        rewards[terminated] = spots["reward"][nearest[terminated]]
        for index, side, bound, final in limits:
            past = side * readings[:, index] > bound
            rewards[past], terminated[past] = final, True
        return rewards, terminated

    return judge


def _jumps(live: Samples) -> list[tuple[int, float]]:
    """The sides of the boxes around the well paid samples and around the rest: a reward may jump there."""
    rewards, jumps = live["reward"], []
    paid = rewards > rewards.min() / 2 + rewards.max() / 2
    for sensor, readings in enumerate(np.ascontiguousarray(live["after"].T)):
        for inside in (readings[paid], readings[~paid]) if paid.any() else ():
            for side in (-1.0, 1.0):
                edge = (side * inside).max()
                outside = side * readings[side * readings > edge]
                if len(outside):
                    jumps.append((sensor, float(side * (edge + outside.min()) / 2)))
    return jumps


@lean
def _nearest_ending(points: Floats, ended: Floats, survived: Floats, nearest: NDArray[np.int64]) -> None:
    for row in range(len(points)):
        best, nearest[row] = _SPOT_RADIUS**2, -1
        for spot in range(len(ended)):
            distance = _distance(points, row, ended, spot, best)
            if distance < best:
                best, nearest[row] = distance, spot
        if nearest[row] >= 0:
            for other in range(len(survived)):
                if _distance(points, row, survived, other, best) < best:
                    nearest[row] = -1
                    break


@lean
def _distance(points: Floats, row: int, others: Floats, other: int, enough: float) -> float:
    total = 0.0
    for sensor in range(points.shape[1]):
        total += (points[row, sensor] - others[other, sensor]) ** 2
        if total >= enough:
            return math.inf
    return total
