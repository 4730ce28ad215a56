"""Chooses and refines a model by its predictions many ticks ahead, which are what a tracker acts on.

A fit to single ticks is misled by noise, and a linear one takes a bend for a lag. So several structures are
fitted, each is improved by Gauss-Newton steps on its multi-step errors (a prediction-error method), and the
best is kept.
"""

import math
from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.estimator import design_estimator
from epochq.controller.fitted.forecast import Forecasts
from epochq.controller.fitted.identify import Identified, local_model
from epochq.controller.fitted.model import Drive, Model
from epochq.controller.fitted.regulator import slope_steps
from epochq.controller.fitted.series import MOST_DELAY, Series
from epochq.controller.fitted.structure import Structure, find_structure
from epochq.controller.plant import Floats

_HORIZON = 24  # ticks, on top of half the delay
_FEWEST_FORECASTS = 8
_HIGHEST_ORDERS = (1, 2, 3)
_ORDER_COST, _CONTENDER, _SETTLED = 0.03, 0.5, 0.01  # in the logarithm of the errors' size
_DISTRUSTS, _BETA = (0.25, 2.0, 16.0), 0.02
_DAMPINGS = (1e-6, 1e-3, 0.1, 10.0)
_PRIOR = 0.1  # against a step of one standard error, where an error of the usual size costs 1


class _Candidate(NamedTuple):
    score: float
    found: Identified


def predictive_model(series: Series, most_states: int, around: Floats) -> Identified:
    """Trials that are too short to predict in, as those of a plant that falls, get a local model."""
    free = find_structure(series, most_states, around)
    forecasts = Forecasts(series, _HORIZON + int(free.drive.delay.max()) // 2)
    if len(forecasts) < _FEWEST_FORECASTS:
        return local_model(series, most_states, around)
    lower = [find_structure(series, most_states, around, n) for n in _HIGHEST_ORDERS if n < free.orders.max()]
    structures = {repr((one.orders, one.drive)): one for one in (free, *lower)}
    candidates = [_refined(series, forecasts, structure, 2) for structure in structures.values()]
    least = min(candidate.score for candidate in candidates)
    for score, found in candidates.copy():
        if score < least + _CONTENDER:  # with its drive put right, it may need other terms
            drive = found.model.drive._replace(delay=found.model.drive.delay - series.echo)
            structure = found.structure._replace(drive=drive, delays=0 * free.delays + drive.delay.min())
            candidates.append(_refined(series, forecasts, structure, 5))
    return min(candidates, key=lambda candidate: candidate.score).found


def _refined(series: Series, forecasts: Forecasts, structure: Structure, iterations: int) -> _Candidate:
    found = Identified(series, structure, None)
    model, actuators = found.model, found.model.layout.actuators
    a, _ = model.linearised(model.slopes(found.states[:: len(found.states) // 30 + 1], slope_steps(found)))
    estimators = [design_estimator(found, a, series.largest_moves, _BETA, one) for one in _DISTRUSTS]
    estimator = min(estimators, key=lambda one: _size(forecasts.errors(model, one)))

    def errors_with(parameters: Floats) -> Floats:
        return forecasts.errors(_varied(model, parameters, series.echo), estimator)

    (delay, fraction, lag), coefficients = model.drive, model.terms.products["coefficient"]
    best = np.concatenate([coefficients, delay + fraction, lag / (1 - lag)])
    spreads, errors = np.concatenate([found.spreads(), np.full(2 * actuators, 0.05)]), errors_with(best)
    for _ in range(iterations):
        weights = 1 / np.sqrt(np.mean(errors**2, axis=0) + 1e-300)
        slopes = np.array(
            [((errors_with(best + s) - errors) * weights).ravel() for s in np.diag(spreads / 10)]
        )
        gram, pull = 100 * slopes @ slopes.T, 10 * slopes @ (errors * weights).ravel()
        ridges = (np.diag(damping * gram.diagonal() + _PRIOR) for damping in _DAMPINGS)
        trials = [best - spreads * np.linalg.solve(gram + ridge, pull) for ridge in ridges]
        before = _size(errors)
        best, errors = min(
            [(best, errors), *((t, errors_with(t)) for t in trials)], key=lambda t: _size(t[1])
        )
        if not before - _size(errors) > _SETTLED:
            break
    found.model = _varied(model, best, series.echo)
    return _Candidate(_size(errors) + _ORDER_COST * float(structure.orders.mean()), found)


def _varied(model: Model, parameters: Floats, echo: int) -> Model:
    """The parameters are the products' coefficients, the actuators' delays, and their lags, in ticks."""
    layout, products = model.layout, model.terms.products.copy()
    products["coefficient"] = parameters[: len(products)]
    delays, lags = parameters[len(products) :].reshape(2, -1)
    longest = (model.size - layout.history) // layout.actuators - 1.001
    delays, lags = np.clip(delays, echo, min(longest, echo + MOST_DELAY)), np.maximum(lags, 0)
    drive = Drive(delays.astype(np.int64), delays % 1, lags / (1 + lags))
    return model._replace(drive=drive, terms=model.terms._replace(products=products))


def _size(errors: Floats) -> float:
    """Its logarithm, averaged over the channels."""
    return float(np.nan_to_num(np.log(np.mean(errors**2, axis=0) + 1e-300).mean() / 2, nan=math.inf))
