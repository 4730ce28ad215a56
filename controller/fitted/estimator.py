"""From readings to the state: a Kalman filter with a fixed gain, which predicts through the nonlinear model.

    state <- model(state) + gain (readings - predicted readings)

The state includes the model's running miss, as a random walk. Every value is a function of that miss, so
correcting it is the tick's incremental Q step.
"""

from typing import NamedTuple

import numpy as np

from epochq.controller.fitted.identify import Identified
from epochq.controller.fitted.model import Model, hold
from epochq.controller.fitted.riccati import riccati
from epochq.controller.fitted.signals import short_way
from epochq.controller.jit import inline
from epochq.controller.plant import Floats

_DOUBLINGS = 10
_SURPRISE = 8.0  # in standard deviations
BIAS_STEP, ALARMING, CALMING = 0.2, 0.8, 0.97  # noise alone gives a running mean of 0.33 of its size


class Estimator(NamedTuple):
    gain: Floats
    """By entry of the state, up to the miss, and by channel."""
    quiet_gain: Floats
    """It serves while the surprises look like noise, so that less of that reaches the actuators."""
    noises: Floats
    """For each channel, the size of such a surprise."""
    jumps: Floats
    """For each channel, a surprise that no tick could bring."""
    beta: float
    """The size of the miss's step."""

    def with_step(self, beta: float, miss: int) -> "Estimator":
        """`miss` is where that begins in the state."""
        if not self.beta:
            return self
        factors = np.where(np.arange(len(self.gain)) < miss, 1.0, beta / self.beta)[:, None]
        return self._replace(gain=self.gain * factors, quiet_gain=self.quiet_gain * factors, beta=beta)


def design_estimator(
    found: Identified, a: Floats, largest_moves: Floats, beta: float, distrust: float | Floats
) -> Estimator:
    """`a` is the linearised model, `beta` the miss's step size, and `distrust` inflates the process noise."""
    model, layout = found.model, found.model.layout
    known = np.r_[1 : layout.drive, layout.miss : layout.sines]
    scales, misses = found.scales[known], slice(layout.drive - 1, None)
    a = a[np.ix_(known, known)] * scales / scales[:, None]
    noise = distrust * np.hypot(found.process_noise, found.doubt) / scales[misses]
    push = a[:, misses] * noise
    push[misses] = 0
    process = push @ push.T
    process[misses, misses] = np.diag((beta * noise) ** 2 / (1 - beta + 1e-6))
    seen = np.eye(len(a))[model.values - 1]
    sensor = np.diag(
        (found.sensor_noise / found.scales[model.values]) ** 2 + 1e-4 * seen @ process.diagonal()
    )
    error = riccati(a.T, seen.T, process, sensor, _DOUBLINGS)
    surprise = seen @ error @ seen.T + sensor
    gain = np.zeros((layout.sines, len(seen)))
    gain[known] = np.linalg.solve(surprise, seen @ error).T * scales[:, None] / found.scales[model.values]
    usual = np.sqrt(surprise.diagonal()) * found.scales[model.values] / distrust
    noises = np.hypot(found.sensor_noise, found.process_noise)
    return Estimator(gain, gain, noises, 2 * largest_moves + _SURPRISE * usual, float(beta))


@inline
def restart(model: Model, state: Floats, measured: Floats, command: Floats) -> None:
    """Take the plant to be at rest where it is measured, after a long time under one command."""
    for index in range(1, model.layout.sines):
        state[index] = 0.0
    state[0] = 1.0
    for channel in range(len(measured)):
        state[model.first[channel]] = measured[channel]
    hold(model, state, command)


@inline
def correct(
    model: Model, estimator: Estimator, state: Floats, measured: Floats, biases: Floats, learn: bool
) -> bool:
    """Blend the readings into a predicted state. False, with the state spoiled, if they have jumped.

    `biases` has each channel's running mean surprise, and then how alert these have made it, from 0 to 1.
    """
    surprises, alertness = len(state) - len(measured), CALMING * biases[-1]
    for channel in range(len(measured)):
        surprise = short_way(measured[channel] - state[model.first[channel]], model.channels.period[channel])
        if not abs(surprise) <= estimator.jumps[channel]:
            return False
        state[surprises + channel], state[model.first[channel]] = surprise, measured[channel] - surprise
        biases[channel] += BIAS_STEP * (surprise / estimator.noises[channel] - biases[channel])
        alertness = max(alertness, min(abs(biases[channel]) / ALARMING - 1, 1.0))
    biases[-1] = alertness
    for index in range(1, model.layout.sines if learn else model.layout.miss):
        for channel in range(len(measured)):
            gain = estimator.gain[index, channel]
            gain += (1 - alertness) * (estimator.quiet_gain[index, channel] - gain)
            state[index] += gain * state[surprises + channel]
    return True
