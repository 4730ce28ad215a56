"""Keeps a controller's connection to the broker: empties the outbox, listens for a stop, and reconnects."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable

from epochq.drivers import mqtt_client
from epochq.drivers.broker import Address
from epochq.drivers.errors import Denied, LinkError
from epochq.telemetry.outbox import Message, Outbox
from epochq.telemetry.topics import EVERYONE, LARGEST_COMMAND, RETAINED, is_stop, topic

_BATCH = 10
_RETRY_S = 0.5
_PATIENCE_S = 1.0
_FLUSH_S = 3.0
_COMMANDS_KEPT_S = 3600
_RETAINED_S = 7 * 86400


class Publisher:
    """`tell(event, text)` reaches the control process."""

    def __init__(self, address: Address, name: str, run: str, will: str, tell: Callable[[str, str], None]):
        self.outbox = Outbox()
        self.reconnects = self.ignored = 0
        self.tried = asyncio.Event()
        """Set once the first attempt to connect has an outcome."""
        self._address = dataclasses.replace(address, name=None)
        self._name, self._run, self._tell = name, run, tell
        self._will = mqtt_client.Message(topic(name, "status"), will.encode(), 1, True, _RETAINED_S)
        self._wake = asyncio.Event()
        self._unconfirmed: list[Message] = []
        self._last_word: Callable[[], str] | None = None
        self._delivered = self._stopping = self._denied = False
        self._progress = 0.0
        self._trouble = ""
        self._task = asyncio.create_task(self._stay_connected())

    def put(self, kind: str, payload: str) -> None:
        self.outbox.put(kind, payload)
        self._wake.set()

    async def finish(self, last_word: Callable[[], str]) -> None:
        """Deliver what waits and then the final status, for as long as the broker keeps answering."""
        self._last_word = last_word
        self._wake.set()
        began = self._progress = time.monotonic()
        while not self._task.done() and time.monotonic() < self._progress + _PATIENCE_S:
            await asyncio.wait([self._task], timeout=0.05)
            if time.monotonic() > began + _FLUSH_S:
                self.outbox.drop_backlog()
        if not self._delivered:
            lost = self.outbox.dropped + len(self.outbox) + len(self._unconfirmed) + 1
            self._tell("warning", f"telemetry: {lost:,} messages never reached {self._address}")

    async def _stay_connected(self) -> None:
        while True:
            last_try = self._last_word is not None
            try:
                await self._connection()
                return
            except (LinkError, OSError) as failure:
                if not self._trouble:
                    self._tell(
                        "warning", f"telemetry: {failure}; the run goes on, and so do attempts to connect"
                    )
                self._trouble = str(failure)
            self.tried.set()
            self.outbox.put_back(self._unconfirmed)
            self._unconfirmed = []
            if last_try:
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S):
                    while not self._last_word:
                        self._wake.clear()
                        await self._wake.wait()

    async def _connection(self) -> None:
        # The broker keeps the session, so a stop that is sent during an outage arrives after it.
        async with mqtt_client.connect(
            self._address,
            self._receive,
            largest=2 * LARGEST_COMMAND,
            will=self._will,
            identifier=f"epochq{self._run}",
            kept_s=_COMMANDS_KEPT_S,
        ) as client:
            with contextlib.suppress(Denied):
                await client.subscribe(topic(EVERYONE, "command"), 1)
            try:
                await client.subscribe(topic(self._name, "command"), 1)
            except Denied:
                self._tell(
                    "warning", "telemetry: the broker forbids the command topic, so no stop can arrive"
                )
            if self._trouble:
                self.reconnects += 1
            if self._trouble or not self.tried.is_set():
                self._tell("info", f"telemetry: publishing {topic(self._name, '#')} on {self._address}")
            self._trouble = ""
            self.tried.set()
            while self.outbox or not self._last_word:
                if not self.outbox:
                    await client.idle(self._wake)
                await self._publish(client, self.outbox.take(_BATCH))
            await self._publish(client, [("status", self._last_word())])
            self._delivered = True

    async def _publish(self, client: mqtt_client.Client, batch: list[Message]) -> None:
        self._unconfirmed = batch
        sends = [self._send(client, kind, payload) for kind, payload in batch]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        self._unconfirmed = [message for message, failure in zip(batch, outcomes, strict=True) if failure]
        for failure in filter(None, outcomes):
            raise failure
        self._progress = time.monotonic()

    async def _send(self, client: mqtt_client.Client, kind: str, payload: str) -> None:
        message = mqtt_client.Message(topic(self._name, kind), payload.encode(), int(kind != "sample"))
        if kind in RETAINED:
            message = message._replace(retain=True, expiry_s=_RETAINED_S)
        try:
            await client.publish(message)
        except Denied as denial:  # the connection is kept, because a stop may still arrive on it
            self.outbox.dropped += 1
            if not self._denied:
                self._denied = True
                self._tell("warning", f"telemetry: {denial}; check its access list")

    def _receive(self, message: mqtt_client.Message) -> None:
        if message.retain or not is_stop(message.payload):
            self.ignored += 1
        elif not self._stopping:
            self._stopping = True
            self._tell("stop", "stopped by a command over MQTT")
