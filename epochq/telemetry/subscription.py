"""The kind of MQTT connection that both controllers and monitors hold."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from epochq.drivers.broker import Address, connect


def properties(packet: int, **values: int) -> Properties:
    found = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(found, name, value)
    return found


@contextlib.asynccontextmanager
async def session(
    address: Address,
    receive: Callable[[aiomqtt.Message], None],
    largest: int,
    kept_s: int = 0,
    **options: Any,
) -> AsyncIterator[aiomqtt.Client]:
    """A connection on which the broker withholds packets past `largest`. Losing it raises `LinkError`.

    For `kept_s` after that, the broker holds messages for a client that returns under the same `identifier`.
    """

    class Direct(asyncio.Queue[aiomqtt.Message]):
        # No queue: a flood then waits in the broker, and cannot fill our memory or crowd out a stop.
        def put_nowait(self, item: aiomqtt.Message) -> None:
            receive(item)

    # mosquitto 2.0 counts each message that it withholds as in flight for ever. With its usual window of 20,
    # that many oversized commands would keep a stop from arriving.
    limits = properties(
        PacketTypes.CONNECT, MaximumPacketSize=largest, ReceiveMaximum=65535, SessionExpiryInterval=kept_s
    )
    options |= {"protocol": aiomqtt.ProtocolVersion.V5, "properties": limits, "clean_start": not kept_s}
    async with connect(address, queue_type=Direct, keepalive=5, **options) as client:
        yield client


async def idle(client: aiomqtt.Client, wake: asyncio.Event) -> None:
    """Wait for `wake` and clear it, or raise as soon as the connection is lost."""
    lost, woken = asyncio.ensure_future(anext(client.messages)), asyncio.create_task(wake.wait())
    try:
        await asyncio.wait([lost, woken], return_when=asyncio.FIRST_COMPLETED)
        if lost.done():
            lost.result()
        wake.clear()
    finally:
        # A failure that `lost` has yet to report would otherwise be logged as never retrieved.
        lost.add_done_callback(lambda task: task.cancelled() or task.exception())
        lost.cancel()
        woken.cancel()
