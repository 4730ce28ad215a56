"""A monitor's connection to the broker: it fills the fleet, sends stops, and reconnects."""

import asyncio
import dataclasses

from epochq.drivers.broker import Address
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.mqtt_client import Message, connect
from epochq.monitor.fleet import Fleet
from epochq.telemetry.topics import EVERYONE, LARGEST_MESSAGE, RETAINED, STOP, STREAMED, topic

_RETRY_S = 0.5


class Follower:
    """Follows every controller, or only the one that the address names."""

    def __init__(self, address: Address) -> None:
        self.fleet = Fleet(str(dataclasses.replace(address, name=None)))
        self.fleet.trouble = "connecting"
        self._address = address
        self._only = None if address.name == EVERYONE else address.name
        self._wake = asyncio.Event()
        self._to_stop: set[str] = set()
        self._to_forget: set[str] = set()
        self._has_connected = False

    def stop(self, name: str) -> None:
        """Ask a controller, or `all`, to stop. During an outage the request waits for the broker."""
        self._to_stop.add((self._only or name) if name == EVERYONE else name)
        self._wake.set()

    def forget(self, name: str) -> None:
        """Clear what the broker retains of an ended run."""
        self._to_forget.add(name)
        self._wake.set()

    async def run(self) -> None:
        """Never returns. Raises `BadLink` if the broker refuses the first login or is not to be trusted."""
        while True:
            try:
                await self._connection()
            except (LinkError, OSError) as failure:
                if isinstance(failure, BadLink) and not self._has_connected:
                    raise
                self.fleet.trouble = str(failure)
            await asyncio.sleep(_RETRY_S)

    async def _connection(self) -> None:
        async with connect(self._address, self._receive, largest=LARGEST_MESSAGE) as client:
            # One at a time, because a broker queues only so many retained messages for a client.
            for kind in RETAINED + STREAMED:
                await client.subscribe(topic(self._only or "+", kind))
            self.fleet.trouble, self._has_connected = "", True
            # A broker that has restarted has forgotten the stops that it held for silent controllers.
            self._to_stop |= {it.name for it in self.fleet.controllers.values() if it.awaits_stop}
            while True:
                for name in list(self._to_stop):
                    await client.publish(Message(topic(name, "command"), STOP.encode(), qos=1))
                    self._to_stop.discard(name)
                while self._to_forget:
                    name = self._to_forget.pop()
                    for kind in RETAINED:
                        await client.publish(Message(topic(name, kind), b"", retain=True))
                await client.idle(self._wake)

    def _receive(self, message: Message) -> None:
        _, name, kind = message.topic.split("/")
        self.fleet.receive(name, kind, message.payload)
