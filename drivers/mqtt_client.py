"""One MQTT connection on the event loop, through paho's interface for external loops."""

import asyncio
import contextlib
import secrets
import select
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from epochq.drivers import broker
from epochq.drivers.broker import Address
from epochq.drivers.errors import Denied, LinkError

LOST = "the connection to the broker was lost"

_KEEPALIVE_S = 5
_GOODBYE_S = 0.5
_CONNACK = 0  # no other packet has this id


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False
    expiry_s: int | None = None


Receive = Callable[[Message], object]


class Client:
    """Made by `connect`. Once the connection is lost, whatever waits on it raises `LinkError`."""

    def __init__(self, address: Address, paho: mqtt.Client, receive: Receive, timeout_s: float) -> None:
        self._address, self._paho, self._receive, self._timeout_s = address, paho, receive, timeout_s
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._socket = cast(ssl.SSLSocket, paho.socket())  # or a plain one
        self._arrived: deque[mqtt.MQTTMessage] = deque()
        self._replies: dict[int, Any] = {}
        self._progress = asyncio.Event()
        self._highest_qos = 1
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # paho holds a lock during its callbacks, so they only take notes.
        paho.on_connect = lambda _, __, ___, *reply: self._replies.update({_CONNACK: reply})
        paho.on_subscribe = paho.on_unsubscribe = self._note_reply
        paho.on_message = lambda _, __, message: self._arrived.append(message)
        paho.on_socket_close = lambda *_: self.abandon()
        self._loop.add_reader(self._socket, self._read)
        self._keepalive = self._loop.call_later(1, self._keep_alive)

    async def subscribe(self, topic: str, qos: int = 0, retain_as_published: bool = False) -> None:
        """Raises `Denied` if the broker says no. Usually only what it had stored comes marked `retain`."""
        options = SubscribeOptions(qos, retainAsPublished=True) if retain_as_published else None  # MQTT 5's
        (reason,) = await self._reply_to(self._paho.subscribe(topic, 0 if options else qos, options)[1])
        if reason.is_failure:
            raise Denied(f"{self._address}: the broker does not let this user subscribe to {topic}")

    async def unsubscribe(self, topic: str) -> None:
        await self._reply_to(self._paho.unsubscribe(topic)[1])

    async def publish(self, message: Message) -> None:
        """With QoS 1, waits for the broker's answer and raises `Denied` if that is no. QoS 0 has none."""
        qos, expiry = min(message.qos, self._highest_qos), _expiry(PacketTypes.PUBLISH, message)
        if qos:
            self._paho.on_publish = self._note_reply
        sent = self._paho.publish(message.topic, message.payload, qos, message.retain, expiry)
        if not qos:
            await self._flush()
        elif (reason := await self._reply_to(sent.mid)).is_failure:
            raise Denied(f"{self._address}: the broker refused a message to {message.topic} ({reason})")

    def publish_now(self, topic: str, payload: bytes) -> None:
        """QoS 0, and dropped while the socket is full. Not for use while a `publish` is waiting."""
        self._paho.on_publish = None  # building its arguments takes longer than the write
        if not (self.closed.done() or self._paho.want_write()):
            self._paho.publish(topic, payload)
            self._write_the_rest()

    def acknowledge_now(self) -> None:
        """A broker without TCP_NODELAY holds each message until the last is acknowledged. Linux only."""
        if hasattr(socket, "TCP_QUICKACK") and not self.closed.done():
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def listen(self, timeout_s: float) -> bool:
        """Block until bytes arrive and read them, which is quicker than the event loop. Say if any did."""
        if self.closed.done() or not select.select([self._socket], [], [], timeout_s)[0]:
            return False
        self._read()
        return True

    async def idle(self, wake: asyncio.Event) -> None:
        """Wait for `wake` and clear it, or raise as soon as the connection is lost."""
        woken: asyncio.Future[Any] = asyncio.create_task(wake.wait())
        try:
            await asyncio.wait([self.closed, woken], return_when=asyncio.FIRST_COMPLETED)
        finally:
            woken.cancel()
        await self._until(lambda: not self.closed.done())
        wake.clear()

    def abandon(self) -> None:
        """Close the socket without a goodbye, so that the broker sends the will."""
        if not self.closed.done():
            self.closed.set_result(None)
            self._progress.set()
            self._keepalive.cancel()
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()

    async def _log_in(self) -> None:
        try:
            reason, limits = await self._reply_to(_CONNACK)
        except LinkError:
            raise broker.explain_silence(self._address, hung_up=self.closed.done()) from None
        if reason.is_failure:
            raise broker.explain_refusal(self._address, str(reason))
        self._highest_qos = getattr(limits, "MaximumQoS", 1)

    async def _log_out(self) -> None:
        with contextlib.suppress(LinkError, TimeoutError):
            async with asyncio.timeout(_GOODBYE_S):
                self._paho.disconnect()
                await self._flush()

    def _note_reply(self, _: Any, __: Any, packet: int | None, reason: Any, ___: Any) -> None:
        if packet in self._replies:
            self._replies[packet] = reason

    async def _reply_to(self, packet: Any) -> Any:
        self._replies[packet] = None
        try:
            await self._until(lambda: self._replies[packet] is not None)
            return self._replies[packet]
        finally:
            self._replies.pop(packet, None)

    async def _flush(self) -> None:
        await self._until(lambda: not (self._paho.want_write() or self.closed.done()))

    async def _until(self, done: Callable[[], bool]) -> None:
        self._write_the_rest()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._timeout_s):
                while not (done() or self.closed.done()):
                    self._progress.clear()
                    await self._progress.wait()
        if not done():
            raise LinkError(f"{self._address}: {LOST}")

    def _read(self) -> None:
        self._paho.loop_read()
        # TLS may hold bytes that the event loop cannot see.
        while self._address.tls and not self.closed.done() and self._socket.pending():
            self._paho.loop_read()
        self._write_the_rest()
        self._progress.set()
        # There is no queue beyond this: a flood waits in the broker, and cannot fill our memory.
        while self._arrived:
            message = self._arrived.popleft()
            self._receive(Message(message.topic, bytes(message.payload), message.qos, message.retain))

    def _write_the_rest(self) -> None:
        if self._paho.want_write() and not self.closed.done():
            self._loop.add_writer(self._socket, self._write)

    def _write(self) -> None:
        self._loop.remove_writer(self._socket)
        self._paho.loop_write()
        self._write_the_rest()
        self._progress.set()

    def _keep_alive(self) -> None:
        self._keepalive = self._loop.call_later(1, self._keep_alive)
        self._paho.loop_misc()
        self._write_the_rest()


@contextlib.asynccontextmanager
async def connect(
    address: Address,
    receive: Receive = lambda _: None,
    *,
    largest: int | None = None,
    will: Message | None = None,
    identifier: str = "",
    kept_s: int = 0,
    timeout_s: float = 3.0,
    version_3: bool = False,
) -> AsyncIterator[Client]:
    """A fresh connection. If an exception leaves the block there is no goodbye, and the will is sent.

    The broker withholds packets of over `largest` bytes. For `kept_s` after the connection ends, it holds
    messages for a client that returns under the same `identifier`. Both need MQTT 5. With `version_3` it
    speaks MQTT 3.1.1, as every broker does.
    """
    if version_3 and not identifier:  # such a broker need not make one up
        identifier = f"epochq{secrets.token_hex(8)}"
    paho = mqtt.Client(
        CallbackAPIVersion.VERSION2, identifier, protocol=mqtt.MQTTv311 if version_3 else mqtt.MQTTv5
    )
    paho.connect_timeout = timeout_s
    paho.username_pw_set(*broker.login())
    if address.tls:
        paho.tls_set_context(broker.tls_context())
    if will:
        paho.will_set(will.topic, will.payload, will.qos, will.retain, _expiry(PacketTypes.WILLMESSAGE, will))
    # mosquitto 2.0 counts each message that it withholds as in flight for ever. With its usual window of 20,
    # that many oversized commands would keep a stop from arriving.
    limits = _properties(
        PacketTypes.CONNECT, MaximumPacketSize=largest, ReceiveMaximum=65535, SessionExpiryInterval=kept_s
    )
    open_socket = partial(paho.connect, address.host, address.port, _KEEPALIVE_S)
    if not version_3:
        open_socket = partial(open_socket, clean_start=not kept_s, properties=limits)
    opening = asyncio.get_running_loop().run_in_executor(None, open_socket)
    try:
        await asyncio.wait_for(asyncio.shield(opening), timeout_s)
    except BaseException as failure:
        # The thread cannot be cancelled, and may yet succeed.
        opening.add_done_callback(lambda done: done.exception() or paho.disconnect())
        if isinstance(failure, OSError):
            raise broker.explain_failure(address, failure) from None
        raise
    if not paho.socket():
        raise broker.explain_silence(address, hung_up=True)
    client = Client(address, paho, receive, timeout_s)
    try:
        await client._log_in()
        yield client
        await client._log_out()
    finally:
        client.abandon()


def _expiry(packet: int, message: Message) -> Properties | None:
    return _properties(packet, MessageExpiryInterval=message.expiry_s) if message.expiry_s else None


def _properties(packet: int, **values: int | None) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        if value:
            setattr(properties, name, value)
    return properties
