"""Serves a `Device` from this process, on a real link that can be made worse."""

import asyncio
import contextlib
import random
from collections.abc import Callable

from epochq.drivers.device import LINK_LOST, RESETTING, RUNNING, Device
from epochq.drivers.errors import LinkError
from epochq.drivers.faults import NO_FAULTS, Channel, Faults
from epochq.drivers.link import Link

_UPDATE_S = 0.004
_RECONNECT_S = 0.1


class StandIn:
    """`changed` gets "ready" once the link is open, then "armed" and "safe" as motion may begin, and ends."""

    def __init__(
        self,
        device: Device,
        link: Link,
        changed: Callable[[str], object],
        faults: Faults = NO_FAULTS,
        seed: int = 0,
    ) -> None:
        self.device, self.link, self._changed = device, link, changed
        self.inbound = Channel(self._received, faults, random.Random(2 * seed))
        self.outbound = Channel(link.send, faults, random.Random(2 * seed + 1))
        self._armed = False
        self._error: Exception | None = None
        self._down = asyncio.Event()

    async def serve(self) -> None:
        """Until cancelled. Only the first failure to connect is raised."""
        reconnecting = None
        self._down.clear()
        try:
            await self.link.open(self.inbound.send, self._lost)
            self._changed("ready")
            reconnecting = asyncio.create_task(self._keep_connected())
            while not reconnecting.done():
                await asyncio.sleep(_UPDATE_S)
                if self._error:
                    raise self._error
                self.device.update()
                self._report()
            reconnecting.result()
        finally:
            self._lost("closed")
            if reconnecting:
                reconnecting.cancel()
                await asyncio.wait([reconnecting])
            await self.link.close()

    async def _keep_connected(self) -> None:
        while await self._down.wait():
            await self.link.close()
            await asyncio.sleep(_RECONNECT_S)
            with contextlib.suppress(LinkError):
                await self.link.open(self.inbound.send, self._lost)
                self._down.clear()

    def _received(self, data: bytes) -> None:
        if self._error:  # serving is about to end, and a reply now would give the host another cause
            return
        try:
            replies = self.device.receive(data)
        except Exception as error:  # the event loop would only log it, and leave the device armed
            self._error = error
            return
        self._report()
        if replies:
            self.outbound.send(replies)

    def _lost(self, reason: str) -> None:
        self.device.disarm(LINK_LOST)
        self._report()
        self._down.set()

    def _report(self) -> None:
        if self._armed != (self.device.state in (RESETTING, RUNNING)):  # a held device's outputs are off
            self._armed = not self._armed
            self._changed("armed" if self._armed else "safe")
