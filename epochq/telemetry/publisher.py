"""Keeps a controller's connection to the broker: empties the outbox, listens for a stop, and reconnects."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable

from epochq.drivers.broker import Address
from epochq.drivers.errors import Denied, LinkError
from epochq.drivers.mqtt_client import Client, Message, connect
from epochq.telemetry.outbox import Entry, Outbox
from epochq.telemetry.topics import EVERYONE, LARGEST_MESSAGE, RETAINED, is_stop, topic
from epochq.telemetry.twins import Twins

_BATCH = 10
_RETRY_S = 0.5
_PATIENCE_S = 1.0
_FLUSH_S = 3.0
_COMMANDS_KEPT_S = 3600
_RETAINED_S = 7 * 86400


class Publisher:
    """`tell(event, text)` reaches the control process."""

    def __init__(self, address: Address, name: str, run: str, will: str, tell: Callable[[str, str], None]):
        self._address = dataclasses.replace(address, name=None)
        self._name, self._run, self._will, self._tell = name, run, will, tell
        self.outbox, self.twins = Outbox(), Twins(name, run, self._warn)
        self.reconnects = self.ignored = 0
        self.tried = asyncio.Event()
        """Set once the first attempt to connect has an outcome."""
        commands = [topic(name, "command"), topic(EVERYONE, "command")]
        self._subscriptions = dict.fromkeys(commands, 1) | {topic(name, "status"): 0}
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
        async with connect(
            self._address,
            self._receive,
            largest=LARGEST_MESSAGE,
            will=self._message("status", self._will),
            identifier=f"epochq{self._run}",
            kept_s=_COMMANDS_KEPT_S,
        ) as client:
            for wanted, qos in list(self._subscriptions.items()):
                try:
                    await client.subscribe(wanted, qos)
                except Denied as denial:
                    del self._subscriptions[wanted]  # some brokers hang up on whoever asks
                    self._warn(f"{denial}, so {'no stop can arrive there' if qos else 'a twin goes unseen'}")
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
        try:
            await client.publish(self._message(*entry))
        except Denied as denial:  # the connection is kept, because a stop may still arrive on it
            self.outbox.dropped += 1
            if not self._denied:
                self._warn(f"{denial}; check its access list")
            self._denied = True
        self.outbox.confirm(entry)
        self._progress = time.monotonic()

    def _receive(self, message: Message) -> None:
        if message.topic.endswith("/status"):
            self.twins.hear(message.payload)
        elif message.retain or not is_stop(message.payload, self._run):
            self.ignored += 1
        elif not self._stopping:
            self._stopping = True
            self._tell("stop", "stopped by a command over MQTT")
