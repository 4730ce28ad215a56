"""What a bridge needs of a rig, and what the rigs that speak text have in common."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from time import perf_counter

from epochq import eventloop
from epochq.drivers import device, protocol
from epochq.drivers.bridge.formats import shown
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.bridge.pacing import FEWEST_TO_FIT, Series
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import Lost

_KINDS = {
    "lines": "lines:StreamingRig",
    "queries": "queries:AnsweringRig",
    "json": "topics:JsonRig",
    "driver": "driver:DriverRig",
}
_PERIOD_WITHOUT_TASK_S = 0.1
_SHORTEST_LISTEN_S = 0.2
_GRACE_AT_REST_S = 1.0
_STOP_AGAIN_S = 0.02


class Rig(ABC):
    rejected = 0
    """Lines or messages that held no sample."""
    top_rate_hz = math.inf
    pace = ""
    """How its samples come, in words."""

    def __init__(self, orders: Orders) -> None:
        self.orders = orders

    @abstractmethod
    async def connect(self, lost: Lost) -> None:
        """Do what is needed for `close` to stop it."""

    @abstractmethod
    async def start(self) -> device.Device:
        """Turn its outputs off, and see that it can be read."""

    @abstractmethod
    async def close(self) -> bool:
        """Stop it and let go. Say whether the stop got through, as far as can be told."""


def make_rig(orders: Orders) -> Rig:
    """Only that kind's module is imported, to keep the process small."""
    kind = _KINDS["queries" if orders.query else orders.protocol]
    rig: Rig = pkgutil.resolve_name(f"{__package__}.{kind}")(orders)
    return rig


class TextRig(Rig):
    """Its samples come in their own time, and nothing confirms its commands."""

    _device: device.Device
    _series: Sequence[Series]

    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        self._period_s = orders.period_s or _PERIOD_WITHOUT_TASK_S
        self._signals = {sensor.name: sensor for sensor in orders.sensors}
        self._at_rest = self._scaled([0.0] * len(orders.actuators))
        self._in_force: Sequence[float] | None = None
        self._written_at = 0.0
        self._misfit = b""
        """The last line or message that held no sample."""
        self._stop_again: eventloop.Alarm | None = None

    @abstractmethod
    def _send_command(self, values: Mapping[str, float]) -> None: ...

    @abstractmethod
    def _send_stop(self) -> None:
        """Does not raise."""

    @abstractmethod
    def _explain_absence(self, series: Series) -> LinkError:
        """Why those samples never began."""

    @abstractmethod
    async def _make_contact(self) -> None:
        """Send the stop, get the samples going, and `_await_samples`."""

    async def _await_samples(self, count: int = 1) -> None:
        patience_s = self.orders.connect_s + 3 * self._period_s
        await eventloop.until(lambda: all(len(series) >= count for series in self._series), patience_s)
        for series in self._series:
            if not series:
                raise self._explain_absence(series)
            if len(series) < count:
                raise self._explain_silence(series, perf_counter())

    async def start(self) -> device.Device:
        await self._make_contact()
        await self._await_samples(FEWEST_TO_FIT)
        await eventloop.sleep(_SHORTEST_LISTEN_S)
        await eventloop.until(self._keeps_up, self.orders.connect_s / 2)  # one stall must not condemn it
        for series in self._series:
            series.fit()
        slowest = min(self._series, key=lambda series: series.top_rate_hz)
        self.top_rate_hz, self.pace = slowest.top_rate_hz, f"{_names(slowest)}: {slowest}"
        if not self._keeps_up():
            raise BadLink(
                f"the device is too slow for {1 / self._period_s:g} Hz ({self.pace}); lower task.rate_hz"
            )
        self._device = device.Device(
            [sensor.name for series in self._series for sensor in series.sensors],
            [actuator.name for actuator in self.orders.actuators],
            read=self._read,
            drive=self._drive,
            safe=self._safe,
        )
        return self._device

    def _keeps_up(self) -> bool:
        period_s = self.orders.period_s
        return not period_s or all(series.top_rate_hz * period_s >= 1 for series in self._series)

    def _reject(self, data: bytes) -> None:
        self.rejected += 1
        self._misfit = data[:1024]

    def _read(self) -> list[float]:
        now, state = perf_counter(), self._device.state
        readings, on_time = list[float](), True
        for series in self._series:
            if (overdue_s := series.age_s(now) - self._silence_s(series)) > 0:
                if state == device.RUNNING or (state == device.ARMED and overdue_s > _GRACE_AT_REST_S):
                    raise self._explain_silence(series, now)
                readings += [math.nan] * len(series.sensors)
                continue
            if state == device.ARMED and len(series) >= FEWEST_TO_FIT:
                series.fit()
            sample, punctual = series.at(now) if self._device.armed else (series.newest, True)
            readings += sample
            on_time &= punctual
        if self._device.armed:
            self._device.cause = device.STOPPED if on_time else protocol.STALE
        return readings

    def _drive(self, values: Sequence[float]) -> None:
        """A command is repeated once a tick at most, however often it comes: the line may be slow."""
        if self._stop_again:
            self._stop_again.cancel()
        now = perf_counter()
        if values != self._in_force or now - self._written_at >= self._period_s / 2:
            self._in_force, self._written_at = values, now
            self._send_command(self._scaled(values))

    def _safe(self) -> None:
        self._send_stop()
        if self._in_force is not None:  # it was moving, and a stop can be garbled like any other line
            self._stop_again = eventloop.Alarm(perf_counter() + _STOP_AGAIN_S, self._send_stop)
        self._in_force = None

    def _scaled(self, values: Sequence[float]) -> dict[str, float]:
        return {each.name: each.scaled(v) for each, v in zip(self.orders.actuators, values, strict=True)}

    def _silence_s(self, series: Series) -> float:
        watchdog_s = max(self._device.watchdog_us / 1e6, device.DEFAULT_WATCHDOG_MS / 1e3)
        return self.orders.silence_s or max(series.silence_s, self._period_s, watchdog_s)

    def _explain_silence(self, series: Series, now: float) -> LinkError:
        other = f"; the last thing that it sent besides was {shown(self._misfit)}" if self._misfit else ""
        return LinkError(
            f"no sample of {_names(series)} for {series.age_s(now) * 1e3:,.0f} ms (link.silence_s){other}"
        )


def _names(series: Series) -> str:
    return ", ".join(sensor.name for sensor in series.sensors)
