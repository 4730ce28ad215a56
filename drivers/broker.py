"""Reaching an MQTT broker: its address, the login, verified TLS, and one line for each way that fails."""

import asyncio
import contextlib
import logging
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from epochq.drivers.errors import BadLink, LinkError

USER, PASSWORD, CA_FILE = "EPOCHQ_MQTT_USER", "EPOCHQ_MQTT_PASSWORD", "EPOCHQ_MQTT_CA"

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_FORM = "mqtt://HOST:PORT/NAME or mqtts://HOST:PORT/NAME"
_LOGIN_REFUSALS = ("Bad user name or password", "Not authorized")

# aiomqtt's own messages repeat ours, and would reach stderr through logging's last resort.
_quiet = logging.getLogger("epochq-mqtt")
_quiet.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool = False
    name: str | None = None
    """Safe as one level of a topic."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mqtt{'s' * self.tls}://{host}:{self.port}" + (f"/{self.name}" if self.name else "")


def parse_address(url: str) -> Address:
    """Read `mqtt[s]://HOST[:PORT][/NAME]`. No message repeats the URL, which may hold a secret."""
    if "@" in url:
        raise BadLink(f"a broker's URL must not hold a user or password; set {USER} and {PASSWORD}")
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise BadLink(f"the broker's host or port is not valid; write {_FORM}") from None
    if parts.scheme not in _PORTS or not parts.hostname or parts.query or parts.fragment or port == 0:
        raise BadLink(f"a broker's URL is {_FORM}")
    name = parts.path.strip("/")
    if name and not _NAME.fullmatch(name):
        raise BadLink("the NAME in a broker's URL is 1 to 64 letters, digits, dots, dashes or underscores")
    return Address(parts.hostname, port or _PORTS[parts.scheme], parts.scheme == "mqtts", name or None)


class Client(aiomqtt.Client):
    """Good for one connection. Use `connect`."""

    _connecting = _abandoned = False

    def abandon(self) -> None:
        """Close the socket without a goodbye. aiomqtt leaves it open after a failed or cancelled connect."""
        self._abandoned = True
        if not self._connecting:
            self._client._sock_close()
        for future in (self._connected, self._disconnected):
            if future.done() and not future.cancelled():
                future.exception()  # or asyncio reports it as never retrieved

    def _client_connect(self) -> None:
        """In a thread, which outlives a cancelled connect and may yet succeed."""
        self._connecting, self._client.connect_timeout = True, self.timeout
        try:
            super()._client_connect()
        finally:
            self._loop.call_soon_threadsafe(self._connect_ended)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """aiomqtt's own starts to watch the socket a moment later, even if it has closed by then."""

        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch() -> None:
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(watch)

    def _connect_ended(self) -> None:
        self._connecting = False
        if self._abandoned:
            self.abandon()


@contextlib.asynccontextmanager
async def connect(
    address: Address,
    *,
    will: aiomqtt.Will | None = None,
    timeout_s: float = 3.0,
    largest: int | None = None,
    kind: type[Client] = Client,
    **options: Any,
) -> AsyncIterator[Any]:
    """A fresh, connected client of class `kind`, given aiomqtt's `options`.

    With `largest`, MQTT 5 is spoken and the broker withholds packets of more bytes. If an exception leaves
    the block there is no goodbye, so the broker sends the will; an `MqttError` becomes a `LinkError`.
    """
    options.setdefault("keepalive", 5)
    if largest:
        limits = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        limits.MaximumPacketSize = largest
        options |= {"protocol": aiomqtt.ProtocolVersion.V5, "properties": limits}
    client = kind(
        address.host,
        address.port,
        username=os.environ.get(USER) or None,
        password=os.environ.get(PASSWORD) or None,
        tls_context=_tls_context() if address.tls else None,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        will=will,
        timeout=timeout_s,
        logger=_quiet,
        **options,
    )
    try:
        await _enter(client, address)
        yield client
        with contextlib.suppress(aiomqtt.MqttError, TimeoutError):
            async with asyncio.timeout(0.5):
                await client.__aexit__(None, None, None)
    except aiomqtt.MqttError:
        raise LinkError(f"{address}: the connection to the broker was lost") from None
    finally:
        client.abandon()


async def _enter(client: Client, address: Address) -> None:
    try:
        # A TLS handshake in aiomqtt's thread has no deadline but the keep-alive.
        async with asyncio.timeout(client.timeout):
            await client.__aenter__()
    except aiomqtt.MqttCodeError as refusal:
        if str(refusal.rc) in _LOGIN_REFUSALS:
            advice = "check" if os.environ.get(USER) else "set"
            raise BadLink(
                f"{address}: the broker refused the login; {advice} {USER} and {PASSWORD}"
            ) from None
        raise LinkError(f"{address}: the broker refused the connection: {refusal.rc}") from None
    except (aiomqtt.MqttError, TimeoutError) as failure:
        raise _explain(address, failure.__context__) from None


def _explain(address: Address, cause: BaseException | None) -> LinkError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BadLink(
            f"{address}: the broker's certificate is not trusted ({cause.verify_message.rstrip('.')}); "
            f"for a private authority, set {CA_FILE} to its certificate file"
        )
    if isinstance(cause, socket.gaierror):
        return LinkError(f"{address}: the host name is unknown")
    if isinstance(cause, ConnectionRefusedError):
        return LinkError(f"{address}: no broker is listening there")
    if isinstance(cause, ssl.SSLError | ConnectionResetError) and address.tls:
        return LinkError(f"{address}: the TLS handshake failed; is this the broker's mqtt:// port?")
    if isinstance(cause, OSError) and cause.strerror:
        return LinkError(f"{address}: cannot reach the broker: {cause.strerror}")
    return LinkError(
        f"{address}: the broker does not answer" + "; does it want mqtts://?" * (not address.tls)
    )


def _tls_context() -> ssl.SSLContext:
    authority = os.environ.get(CA_FILE) or None
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError:
        raise BadLink(f"{CA_FILE}: {authority} is not a readable certificate file") from None
