"""One of the sensor check's tests: a reading that had noise on it, and now has none, is stuck.

Noise makes a reading zigzag about the model's one-tick prediction, by more than the sensor's counts could.
"""

from typing import Any

import numpy as np

from epochq.controller.jit import inline

_MEMORY = 60.0  # ticks
_NOISY = 0.4  # the share of ticks that zigzag; for white noise it is 2/3
_FAINT, _FAINTEST = 0.28, 0.1  # the same, for noise that other errors mask, and for noise of about one count
_OWN_ZIGZAGS = 4  # to be seen in this episode, since the samples may be a simulation's
_RAREST_REPEAT, _NO_CHANCE = 0.02, 1e-12

NOISE = np.dtype(
    [
        ("read", "f8"),  # the latest change
        ("error", "f8"),  # by which the model's prediction of it was too high
        ("repeating", "f8"),  # the recent share of ticks that repeated a reading
        ("zigzagging", "f8"),  # and of those that zigzagged
        ("zigzags", "f8"),  # in this episode
    ]
)


@inline
def note_noise(noise: Any, read: float, error: float, repeats: float, rounding: float) -> None:
    """For a reading that has moved, after so many `repeats`. Its counts alone can swing it by `rounding`."""
    swing = abs(error - noise.error)
    # Another sensor's noise reaches the prediction too.
    own = (noise.read - read) * (error - noise.error) > swing * max(swing / 10, rounding)
    zigzag = error * noise.error < 0 and swing > rounding and own
    kept = (1 - 1 / _MEMORY) ** repeats
    noise.repeating = (1 - 1 / _MEMORY) * (1 - kept * (1 - noise.repeating))
    noise.zigzagging = (1 - 1 / _MEMORY) * kept * noise.zigzagging + zigzag / _MEMORY
    noise.zigzags += zigzag


@inline
def noise_is_lost(noise: Any, repeats: float, may_stick: bool) -> bool:
    """A part that `may_stick` can jerk under dry friction, much like faint noise, and then rest."""
    least = _NOISY if may_stick else max(_FAINT * (1 - noise.repeating) ** 3, _FAINTEST)
    chance = max(noise.repeating, _RAREST_REPEAT) ** repeats
    return bool(noise.zigzagging > least and noise.zigzags >= _OWN_ZIGZAGS and chance < _NO_CHANCE)
