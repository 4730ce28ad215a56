"""Settings that every test shares."""

import signal
import time
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def children_hear_signals():
    """nohup and `&` ignore some signals. A child inherits that, but not a handler that does nothing."""
    for name in ("SIGHUP", "SIGQUIT", "SIGTERM", "SIGTSTP", "SIGTTIN", "SIGTTOU"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda *_: None)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def coarse_timers(monkeypatch):
    """Event loops opened from now on keep time as on Windows before Python 3.13."""
    step, fine = 0.015625, time.monotonic
    clock = SimpleNamespace(
        monotonic=lambda: fine() // step * step, get_clock_info=lambda _: SimpleNamespace(resolution=step)
    )
    monkeypatch.setattr("asyncio.base_events.time", clock)
    monkeypatch.setattr("epochq.eventloop._STEP_S", step)
