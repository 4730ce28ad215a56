"""Keeps a controller's connection to the broker: empties the outbox, listens for a stop, and reconnects."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable

import aiomqtt
from paho.mqtt.packettypes import PacketTypes

from epochq.drivers.broker import Address
from epochq.drivers.errors import LinkError
from epochq.telemetry.outbox import Message, Outbox
from epochq.telemetry.subscription import idle, properties, session
from epochq.telemetry.topics import EVERYONE, LARGEST_COMMAND, RETAINED, is_stop, topic

_BATCH = 10
_RETRY_S = 0.5
_PATIENCE_S = 1.0
_FLUSH_S = 3.0
_COMMANDS_KEPT_S = 3600
_RETAINED_FOR = properties(PacketTypes.PUBLISH, MessageExpiryInterval=7 * 86400)
_WILL_RETAINED_FOR = properties(PacketTypes.WILLMESSAGE, MessageExpiryInterval=7 * 86400)


class Publisher:
    """`tell(event, text)` reaches the control process."""

    def __init__(self, address: Address, name: str, run: str, will: str, tell: Callable[[str, str], None]):
        self.outbox = Outbox()
        self.reconnects = self.ignored = 0
        self.tried = asyncio.Event()
        """Set once the first attempt to connect has an outcome."""
        self._address = dataclasses.replace(address, name=None)
        self._name, self._run, self._tell = name, run, tell
        self._will = aiomqtt.Will(topic(name, "status"), will, 1, True, _WILL_RETAINED_FOR)
        self._wake = asyncio.Event()
        self._unconfirmed: list[Message] = []
        self._last_word: Callable[[], str] | None = None
        self._delivered = self._stopping = False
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
        options = {"identifier": f"epochq{self._run}", "will": self._will}
        async with session(
            self._address, self._receive, 2 * LARGEST_COMMAND, _COMMANDS_KEPT_S, **options
        ) as client:
            grants = await client.subscribe([(topic(name, "command"), 1) for name in (self._name, EVERYONE)])
            if grants[0] not in (0, 1):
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
                    await idle(client, self._wake)
                await self._publish(client, self.outbox.take(_BATCH))
            await self._publish(client, [("status", self._last_word())])
            self._delivered = True

    async def _publish(self, client: aiomqtt.Client, batch: list[Message]) -> None:
        self._unconfirmed = batch
        sends = [
            client.publish(topic(self._name, kind), payload, 1, True, _RETAINED_FOR)
            if kind in RETAINED
            else client.publish(topic(self._name, kind), payload, int(kind != "sample"))
            for kind, payload in batch
        ]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        self._unconfirmed = [message for message, failure in zip(batch, outcomes, strict=True) if failure]
        for failure in filter(None, outcomes):
            raise failure
        self._progress = time.monotonic()

    def _receive(self, message: aiomqtt.Message) -> None:
        if message.retain or not is_stop(message.payload):
            self.ignored += 1
        elif not self._stopping:
            self._stopping = True
            self._tell("stop", "stopped by a command over MQTT")
