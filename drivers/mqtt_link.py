"""The MQTT link: QoS 0 both ways, with no queue on either side of the socket."""

import asyncio
import contextlib
from typing import Any

import aiomqtt

from epochq.drivers.broker import Address, Client, connect
from epochq.drivers.device import TO_DEVICE, TO_HOST
from epochq.drivers.errors import BadLink
from epochq.drivers.link import Link, Lost, Received

_LARGEST_PACKET = 4096


class _DirectClient(Client):
    """aiomqtt queues what arrives, and writes two turns of the event loop later: too slow for a tick."""

    _received: Received | None = None
    _delivering = False

    def take_over(self, received: Received, lost: Lost) -> None:
        def ended(_: object) -> None:
            if self._received:
                lost("the connection to the broker was lost")

        self._received = received
        self._disconnected.add_done_callback(ended)
        # Without these, paho writes from within `publish`.
        self._client.on_socket_register_write = self._client.on_publish = None
        self._client.disable_logger()

    def hand_back(self) -> None:
        self._received = None

    def publish_now(self, topic: str, data: bytes) -> None:
        paho = self._client
        if self._delivering:  # paho holds a lock during its callbacks
            self._loop.call_soon(self.publish_now, topic, data)
            return
        if paho.want_write():
            paho.loop_write()
        if not paho.want_write():
            paho.publish(topic, data)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        if self._received and not message.retain:
            self._delivering = True
            try:
                self._received(message.payload)
            finally:
                self._delivering = False


class MqttLink(Link):
    shared = True

    def __init__(self, address: Address, *, as_device: bool = False) -> None:
        if not address.name:
            raise BadLink(f"{address}: a link needs the device's name too, as {address}/NAME")
        self.address = address
        self.silence = f"is it powered, on this broker, and named {address.name}?"
        topics = (TO_DEVICE % address.name, TO_HOST % address.name)
        self._out, self._in = reversed(topics) if as_device else topics
        self._client: _DirectClient | None = None
        self._connection = contextlib.AsyncExitStack()

    def __str__(self) -> str:
        return str(self.address)

    async def open(self, received: Received, lost: Lost, will: bytes = b"") -> None:
        last_words = aiomqtt.Will(self._out, will) if will else None
        async with contextlib.AsyncExitStack() as stack:
            client = await stack.enter_async_context(
                connect(self.address, will=last_words, largest=_LARGEST_PACKET, kind=_DirectClient)
            )
            (granted,) = await client.subscribe(self._in)
            if granted.is_failure:
                raise BadLink(f"{self}: the broker does not let this user subscribe to {self._in}")
            await asyncio.sleep(0)  # aiomqtt's writer has to finish before it is replaced
            client.take_over(received, lost)
            self._client, self._connection = client, stack.pop_all()

    def send(self, data: bytes) -> None:
        if self._client:
            self._client.publish_now(self._out, data)

    async def close(self) -> None:
        if self._client:
            self._client.hand_back()
            self._client = None
        await self._connection.aclose()
