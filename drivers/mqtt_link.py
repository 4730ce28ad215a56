"""The MQTT link: QoS 0 both ways, with no queue on either side of the socket."""

import contextlib

from epochq.drivers.broker import Address, parse_address
from epochq.drivers.device import TO_DEVICE, TO_HOST
from epochq.drivers.errors import BadLink
from epochq.drivers.link import Link, Lost, Received
from epochq.drivers.mqtt_client import LOST, Client, Message, connect

_LARGEST_PACKET = 4096


class MqttLink(Link):
    shared = True

    def __init__(self, address: Address, *, as_device: bool) -> None:
        if not address.name:
            raise BadLink(f"{address}: a link needs the device's name too, as {address}/NAME")
        self.address = address
        self.silence = f"is it powered, on this broker, and named {address.name}?"
        topics = (TO_DEVICE % address.name, TO_HOST % address.name)
        self._out, self._in = reversed(topics) if as_device else topics
        self._client: Client | None = None
        self._connection = contextlib.AsyncExitStack()

    def __str__(self) -> str:
        return str(self.address)

    async def open(self, received: Received, lost: Lost, will: bytes = b"") -> None:
        def receive(message: Message) -> None:
            if self._client and not message.retain:
                received(message.payload)

        last_words = Message(self._out, will) if will else None
        async with contextlib.AsyncExitStack() as stack:
            client = await stack.enter_async_context(
                connect(self.address, receive, will=last_words, largest=_LARGEST_PACKET)
            )
            await client.subscribe(self._in)
            # An access list drops QoS 0 without a word, so try the topic once with QoS 1 and no frame.
            await client.publish(Message(self._out, b"\0", qos=1))
            client.closed.add_done_callback(lambda _: lost(LOST) if self._client is client else None)
            self._client, self._connection = client, stack.pop_all()

    def send(self, data: bytes) -> None:
        if self._client:
            self._client.publish_now(self._out, data)

    def listen(self, timeout_s: float) -> bool:
        return self._client is not None and self._client.listen(timeout_s)

    async def close(self) -> None:
        self._client = None
        await self._connection.aclose()


def mqtt_link(url: str, *, baud: int, as_device: bool) -> Link:
    return MqttLink(parse_address(url), as_device=as_device)
