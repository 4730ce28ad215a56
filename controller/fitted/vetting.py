"""Chooses what to learn from in logs, which nobody made for the purpose, and judges if that is enough.

1. Keep the stretches that add most, as for any samples.
2. Leave out where a mechanism stands still, since dry friction then hides what the commands do.
3. Leave out where something else moved a mechanism, such as a hand.
4. Use none of it unless it shows the effect of every actuator.
"""

import logging
from collections.abc import Mapping

import numpy as np

from epochq.controller.fitted.equations import Equation, Equations
from epochq.controller.fitted.identify import global_model
from epochq.controller.fitted.plan import MOST_STATES
from epochq.controller.fitted.regression import columns
from epochq.controller.fitted.samples import joined, thinned
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags
from epochq.controller.plant import Floats, Spec, actuators_of
from epochq.controller.ticks import Ticks

log = logging.getLogger("epochq")

_FEWEST_ROWS = 12
_STILL = 0.05  # of the quickest motion
_PUSH = 5.0  # in usual misses
_HARD_PUSH, _LEAST_PUSH = 1.0, 0.25  # of the changes that the model explains
_SPARED, _REWEIGHTINGS = 0.3, 4  # the share of the rows that each start leaves out
_SURE = 6.0  # in standard errors
_MOST_MISSED = 0.45  # of the variance of a mechanism's smoothed changes


def vetted(spec: Spec, ticks: Ticks, start: Mapping[str, float]) -> Ticks:
    """The samples to keep: none, if they cannot identify the plant. `start` is where episodes begin."""
    samples = thinned(ticks).copy()
    if len(samples) < len(ticks):
        log.info("of the logs' %s ticks, the %s most varied are used", f"{len(ticks):,}", f"{len(samples):,}")
    try:
        with np.errstate(all="ignore"):
            series = Series(spec, samples)
            if _places(series).any():
                _leave_out(samples, _still(series), "it stood still", spec)
            if series.rates or series.channels.period.any():  # or a hidden state could pass for a push
                pushed = _pushed(_long_enough(spec, samples))
                _leave_out(samples, pushed, "something else seems to have moved it", spec)
            _check_effects(_long_enough(spec, samples))
    except (_Unidentified, np.linalg.LinAlgError) as error:
        cause = error if isinstance(error, _Unidentified) else "no model fits them"
        log.warning("not used: the logs cannot identify the plant, as %s", cause)
        return samples[:0]
    return samples if np.any(samples["step"] == 0) else np.concatenate([samples, _start(series, start)])


class _Unidentified(Exception):
    """Says why."""


def _long_enough(spec: Spec, samples: Ticks) -> Series:
    series = Series(spec, samples)
    if len(series.rows(2)) < _FEWEST_ROWS:
        raise _Unidentified("it moves for too few ticks in them")
    return series


def _leave_out(samples: Ticks, rows: Flags, why: str, spec: Spec) -> None:
    if count := np.sum(rows & samples["trusted"] & joined(samples)):
        log.info("left out of the logs: %.4g s in which %s", count / spec.rate_hz, why)
        samples["trusted"] &= ~rows


def _places(series: Series) -> Flags:
    """The channels that show the plant to be a mechanism: angles, and those whose speed is measured."""
    return series.has_rate | (series.channels.radians > 0)


def _still(series: Series) -> Flags:
    speeds = np.abs(series.smoothed(series.moves[:, _places(series)]))
    moving = np.any(speeds > _STILL * np.quantile(speeds, 0.98, axis=0), axis=1)
    return series.smoothed(moving) == 0


def _pushed(series: Series) -> Flags:
    """A model that bends would bend to a hard push, so those are first found by straight lines."""
    structure, channels = global_model(series, MOST_STATES).structure, range(len(series.sensors))
    problem = Equations(series, structure, None)
    changes = [series.smoothed(problem.target(channel)) for channel in channels]

    def far_from(predictions: list[Floats], least: float) -> Flags:
        far = np.zeros(len(series.samples), bool)
        for change, predicted in zip(changes, predictions, strict=True):
            misses = np.abs(change - predicted)
            far[problem.rows] |= misses > max(_PUSH * np.quantile(misses, 0.7), least * predicted.std())
        return series.smoothed(far) > 0

    lines = series.smoothed(columns(problem.lines, problem.states))
    hard = far_from([_robust_fit(lines, change) for change in changes], _HARD_PUSH)
    rest = Equations(series, structure, None, problem.rows[~hard[problem.rows]])
    return far_from(
        [series.smoothed(rest.fit(channel).fit.on(problem.states)) for channel in channels], _LEAST_PUSH
    )


def _robust_fit(design: Floats, target: Floats) -> Floats:
    """Iteratively reweighted least squares with Cauchy's weights, from the start with the least median miss.

    A controller resists a push, so that a fit to all the rows may put the push down to the command.
    """

    def fitted(weights: Floats | Flags) -> Floats:
        return design @ np.linalg.lstsq(design * weights[:, None], target * weights)[0]

    places = np.linspace(0, 1, len(target))
    starts = (fitted(np.abs(places - middle) > _SPARED / 2) for middle in np.arange(0, 1, _SPARED / 3))
    predicted = min(starts, key=lambda start: np.median(np.abs(target - start)))
    for _ in range(_REWEIGHTINGS):
        misses = np.abs(target - predicted)
        predicted = fitted(1 / np.hypot(1, misses / (2 * np.median(misses) + 1e-300)))
    return predicted


def _check_effects(series: Series) -> None:
    found, names = global_model(series, MOST_STATES), actuators_of(series.spec)
    problem = Equations(series, found.structure, None)
    forced = [each for each in found.equations if each.channel not in series.rates] or found.equations
    if _places(series).any():  # chatter answers to the command, but is not how a mechanism moves
        forced = [each for each in forced if _slow_share_missed(series, problem, each) < _MOST_MISSED]
    shown = [
        actuator in found.acting(_SURE / 2)
        and any(problem.sureness(each, actuator) >= _SURE for each in forced)
        for actuator in range(found.model.layout.actuators)
    ]
    unknown = [name for name, sure in zip(names, shown, strict=False) if not sure]
    if unknown or not any(shown):
        raise _Unidentified(
            f"they have too little excitation to show what {', '.join(unknown) or 'the action'} does; "
            "under feedback, log changes of the setpoint or add dither"
        )


def _slow_share_missed(series: Series, problem: Equations, equation: Equation) -> float:
    changes = series.smoothed(problem.target(equation.channel))
    return float(np.var(changes - series.smoothed(equation.fit.on(problem.states))) / np.var(changes))


def _start(series: Series, declared: Mapping[str, float]) -> Ticks:
    """A log may begin anywhere. Plan for the plant at rest there, with a free angle at its worst."""
    spec, row = series.spec, series.samples[:1].copy()
    start = row["readings"][0]
    start[series.channels.sensor[list(series.rates.values())]] = 0
    seen = series.samples["readings"]
    for index, sensor in enumerate(spec.sensors):
        if spec.judge and sensor.wraps and not sensor.limits:
            turned = np.where(np.arange(len(start)) == index, seen, start)
            start[index] = seen[spec.judge(turned, spec.command(0))[0].argmin(), index]
    start[:] = [declared.get(sensor.name, value) for sensor, value in zip(spec.sensors, start, strict=True)]
    row["episode"], row["step"] = series.samples["episode"][-1], 0
    return row
