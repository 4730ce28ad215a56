"""Timers under an imitation of Windows before Python 3.13."""

import asyncio
import selectors
import time

import pytest

import epochq
from epochq import eventloop
from tests.runs import Counter

pytestmark = pytest.mark.usefixtures("coarse_timers")


async def beside_wake_ups(work):
    async def chatter():
        while True:
            await asyncio.sleep(0)

    other, began = asyncio.create_task(chatter()), time.perf_counter()
    await work()
    other.cancel()
    return time.perf_counter() - began


async def naps():
    for _ in range(20):
        await asyncio.sleep(0.005)


def test_our_loop_fires_no_timer_early_where_asyncios_own_does():
    assert asyncio.run(beside_wake_ups(naps)) < 0.1 <= eventloop.run(beside_wake_ups(naps))


def test_our_loop_does_not_sleep_through_a_timer(monkeypatch):
    waits, select = [], selectors.DefaultSelector.select
    monkeypatch.setattr(selectors.DefaultSelector, "select", lambda it, s: waits.append(s) or select(it, s))
    eventloop.run(naps())
    assert 0 < max(waits) <= 0.005 + 1e-9


def test_sleep_is_never_short_on_asyncios_own_loop():
    assert asyncio.run(beside_wake_ups(lambda: eventloop.sleep(0.01))) >= 0.01


def test_no_tick_is_early_on_the_callers_own_loop(tmp_path):
    asyncio.run(beside_wake_ups(lambda: epochq.train_async(Counter(10, 50), 1, realtime=True, out=tmp_path)))
    ticks = epochq.open_run(tmp_path).ticks()
    assert all(ticks["time"] - ticks["time"][0] >= ticks["step"] / 50 - 1e-6)
