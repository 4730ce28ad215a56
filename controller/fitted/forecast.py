"""Replays the samples through a model and its estimator, and predicts ahead from points along the way."""

import numpy as np

from epochq.controller.fitted.background import make_way
from epochq.controller.fitted.estimator import Estimator, correct, restart
from epochq.controller.fitted.model import Model, advance, remember
from epochq.controller.fitted.samples import joined, run_lengths
from epochq.controller.fitted.series import Series
from epochq.controller.fitted.signals import Flags, Ints, short_way
from epochq.controller.jit import lean
from epochq.controller.plant import Floats

_CHECKS = 4  # in each prediction
_WARM_UP = 40  # ticks, for the estimator to find the hidden states


class Forecasts:
    """Each overlaps the next by half. Other runs' samples are left out once the plant has its own."""

    def __init__(self, series: Series, horizon: int, wanted: Flags) -> None:
        """They keep to the samples that are `wanted`."""
        own = series.weights == series.weights.max()
        self._stride, self._off = max(horizon // _CHECKS, 1), series.commands.off
        self._values, self._unbroken = series.values[own].copy(), series.unbroken[own]
        self._sent = np.roll(series.applied, -series.echo, axis=0)[own]
        self._ages, self._worst = run_lengths(joined(series.samples))[own], np.ptp(series.extent(), axis=0)
        ticks = _CHECKS * self._stride
        starts = np.arange(0, len(self._ages) - ticks, ticks // 2)
        self._starts = starts[run_lengths((self._ages > 0) & wanted[own])[starts + ticks] >= ticks + _WARM_UP]

    def __len__(self) -> int:
        return len(self._starts)

    def errors(self, model: Model, estimator: Estimator) -> Floats:
        """By check and channel. A prediction that ran away is wrong by the channel's whole span."""
        state, ahead = model.states(self._values[:2], self._off)
        errors = np.zeros((len(self) * _CHECKS, len(model.values)))
        biases = np.zeros(len(model.values) + 1)
        samples = self._values, self._sent, self._ages, self._unbroken
        _replay(
            model, estimator, *samples, self._off, self._starts, self._stride, state, ahead, biases, errors
        )
        make_way()
        return np.where(np.abs(errors) < self._worst, errors, self._worst)


@lean
def _replay(
    model: Model, estimator: Estimator, values: Floats, sent: Floats, ages: Ints, unbroken: Ints,
    off: Floats, starts: Ints, stride: int, state: Floats, ahead: Floats, biases: Floats, errors: Floats,
) -> None:  # fmt: skip
    done = 0
    for row in range(len(values)):
        if ages[row]:
            remember(model, state, sent[row])
            advance(model, state)
        if not ages[row] or (
            unbroken[row] and not correct(model, estimator, state, values[row], biases, True)
        ):
            restart(model, state, values[row], sent[row] if ages[row] else off)
        if done == len(starts) or row < starts[done]:
            continue
        for index in range(model.terms.inputs):
            ahead[index] = state[index]
        for tick in range(1, _CHECKS * stride + 1):
            remember(model, ahead, sent[row + tick])
            advance(model, ahead)
            if tick % stride == 0 and unbroken[row + tick]:
                for channel in range(values.shape[1]):
                    miss = ahead[model.first[channel]] - values[row + tick, channel]
                    check = done * _CHECKS + tick // stride - 1
                    errors[check, channel] = short_way(miss, model.channels.period[channel])
        done += 1
