import math

import numpy as np
import pytest

from epochq.drivers.bridge.orders import Signal
from epochq.drivers.bridge.pacing import Stream

PERIOD_S = 0.02


def ticks_of(arrivals, signal=lambda time: time, turn=0.0):
    """(tick's time, reading, on time) for a device that sends `signal` at those times."""
    stream, waiting, ticks = Stream([Signal("x", turn=turn)], PERIOD_S), list(arrivals), []
    for now in np.arange(1, 5, PERIOD_S):
        while waiting and waiting[0] <= now:
            stream.add([signal(waiting[0])], waiting.pop(0))
        if not ticks:
            stream.fit()
        (reading,), on_time = stream.at(now)
        ticks.append((now, reading, on_time))
    return np.array(ticks).T


@pytest.mark.parametrize("rate_hz", [37, 49.5, 50.5, 97, 1003])
def test_every_tick_reads_a_stream_equally_late_whatever_its_pace(rate_hz):
    jitter = np.random.default_rng(0).uniform(0, 0.3 / rate_hz, round(6 * rate_hz))
    now, clock, on_time = ticks_of(np.arange(len(jitter)) / rate_hz + jitter)
    assert np.ptp(now - clock) < 1e-9 and (now - clock).max() < 2 / rate_hz and on_time.all()


def test_ticks_in_a_gap_are_flagged_and_no_others():
    now, clock, on_time = ticks_of([time for time in np.arange(0, 6, 0.021) if not 3 < time < 3.1])
    assert 0 < (on_time == 0).sum() <= 6
    assert np.abs(now - clock - 1.5 * 0.021)[on_time == 1].max() <= PERIOD_S / 4


def test_samples_that_come_in_bursts_are_paced_by_the_bursts():
    assert ticks_of([burst + n * 1e-5 for burst in np.arange(0, 6, 0.016) for n in range(8)])[2].all()


def test_an_angle_is_followed_the_short_way_round():
    now, angle, _ = ticks_of(
        np.arange(0, 6, 0.021), lambda time: math.remainder(9 * time, math.tau), math.tau
    )
    assert np.cos(angle - 9 * (now - 1.5 * 0.021)) == pytest.approx(1)
