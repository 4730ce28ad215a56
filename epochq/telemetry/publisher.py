"""Keeps a controller's connection to the broker: empties the outbox, hears commands, and reconnects."""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from epochq.drivers.broker import Address
from epochq.drivers.errors import Denied, LinkError
from epochq.drivers.mqtt_client import Client, Message, connect
from epochq.telemetry.outbox import Entry, Outbox
from epochq.telemetry.remote import SetpointInbox
from epochq.telemetry.topics import (
    EVERYONE,
    LARGEST_MESSAGE,
    RETAINED,
    STALE_AFTER_S,
    is_stop,
    setpoint_topic,
    topic,
)
from epochq.telemetry.twins import Twins

_BATCH = 10
_RETRY_S = 0.5
_PATIENCE_S = 1.0
_FLUSH_S = 3.0
_COMMANDS_KEPT_S = 3600
_RETAINED_S = 7 * 86400


class _Subscription(NamedTuple):
    topic: str
    if_denied: str
    qos: int
    retain_as_published: bool = False


class Publisher:
    """`tell(event, text)` reaches the control process."""

    def __init__(
        self,
        address: Address,
        name: str,
        run: str,
        will: str,
        tell: Callable[[str, str], None],
        inbox: SetpointInbox | None = None,
    ):
        self._address = dataclasses.replace(address, name=None)
        self._name, self._run, self._will, self._tell = name, run, will, tell
        self.outbox, self.twins = Outbox(), Twins(name, run, self._warn)
        self.reconnects = self.ignored = 0
        self.tried = asyncio.Event()
        """Set once the first attempt to connect has an outcome."""
        self._inbox = inbox
        self._subscriptions = [
            *([_Subscription(setpoint_topic(name, "+"), "no setpoint can arrive", 1, True)] if inbox else []),
            _Subscription(topic(name, "command"), "no stop can arrive there", 1),
            _Subscription(topic(EVERYONE, "command"), "no stop can arrive there", 1),
            _Subscription(topic(name, "status"), "a twin goes unseen", 0),
        ]
        self._fence = -math.inf
        """When the latest packet that has been answered was sent. What follows the answer is no older."""
        self._wake, self._ending = asyncio.Event(), asyncio.Event()
        self._final_status: Callable[[], str] = str
        self._delivered = self._stopping = self._denied = self._cut_off = False
        self._progress = 0.0
        self._task = asyncio.create_task(self._stay_connected())

    def put(self, kind: str, payload: str) -> None:
        self.outbox.put(kind, payload)
        self._wake.set()

    async def finish(self, final_status: Callable[[], str]) -> None:
        """Deliver what waits and then the final status, for as long as the broker keeps answering."""
        self._final_status = final_status
        self._ending.set()
        self._wake.set()
        began = self._progress = time.monotonic()
        while not self._task.done() and time.monotonic() < self._progress + _PATIENCE_S:
            await asyncio.wait([self._task], timeout=0.05)
            if time.monotonic() > began + _FLUSH_S:
                self.outbox.drop_backlog()
        if not self._delivered:
            lost = self.outbox.dropped + len(self.outbox) + 1
            self._warn(f"{lost:,} messages never reached {self._address}")

    def _warn(self, text: str) -> None:
        self._tell("warning", f"telemetry: {text}")

    async def _stay_connected(self) -> None:
        last_try = False
        while not last_try:
            last_try = self._ending.is_set()
            try:
                await self._connection()
                return
            except (LinkError, OSError) as failure:
                if not self._cut_off:
                    self._warn(f"{failure}; the run goes on, and so do attempts to connect")
            self._cut_off = True
            self.tried.set()
            self.outbox.repeat_retained()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), _RETRY_S)

    async def _connection(self) -> None:
        # The broker keeps the session, so a stop that is sent during an outage arrives after it.
        # So does a setpoint, which then comes ahead of the fence, and is refused.
        self._fence, began = -math.inf, time.monotonic()
        async with connect(
            self._address,
            self._receive,
            largest=LARGEST_MESSAGE,
            will=self._message("status", self._will),
            identifier=f"epochq{self._run}",
            kept_s=_COMMANDS_KEPT_S,
        ) as client:
            for wanted in list(self._subscriptions):
                try:
                    await client.subscribe(wanted.topic, wanted.qos, wanted.retain_as_published)
                except Denied as denial:
                    self._subscriptions.remove(wanted)  # some brokers hang up on whoever asks
                    self._warn(f"{denial}, so {wanted.if_denied}")
            self._fence = began
            self.reconnects += self._cut_off
            self._tell("info", f"telemetry: publishing {topic(self._name, '#')} on {self._address}")
            self._cut_off = False
            self.tried.set()
            while self.outbox or not self._ending.is_set():
                if not self.outbox:
                    await client.idle(self._wake)
                await asyncio.gather(*[self._send(client, entry) for entry in self.outbox.first(_BATCH)])
            await self._send(client, Entry("status", self._final_status()))
            self._delivered = True

    def _message(self, kind: str, payload: str) -> Message:
        message = Message(topic(self._name, kind), payload.encode(), qos=int(kind != "sample"))
        return message._replace(retain=True, expiry_s=_RETAINED_S) if kind in RETAINED else message

    async def _send(self, client: Client, entry: Entry) -> None:
        message, sent = self._message(*entry), time.monotonic()
        try:
            await client.publish(message)
        except Denied as denial:  # the connection is kept, because a stop may still arrive on it
            self.outbox.dropped += 1
            if not self._denied:
                self._warn(f"{denial}; check its access list")
            self._denied = True
        self.outbox.confirm(entry)
        self._progress = time.monotonic()
        if message.qos:
            self._fence = max(self._fence, sent)

    def _receive(self, message: Message) -> None:
        if self._inbox and message.topic.startswith(prefix := setpoint_topic(self._name, "")):
            sensor, late = message.topic.removeprefix(prefix), time.monotonic() > self._fence + STALE_AFTER_S
            self._inbox.offer(sensor, message.payload, retained=message.retain, late=late)
        elif message.topic.endswith("/status"):
            self.twins.hear(message.payload)
        elif message.retain or not is_stop(message.payload, self._run):
            self.ignored += 1
        elif not self._stopping:
            self._stopping = True
            self._tell("stop", "stopped by a command over MQTT")
