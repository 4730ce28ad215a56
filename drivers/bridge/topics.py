"""A rig with MQTT topics of its own, which carry JSON or bare numbers."""

import contextlib
from collections.abc import Mapping
from time import perf_counter

from epochq.drivers.bridge.formats import by_topic, shown
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.bridge.pacing import Series, Stream
from epochq.drivers.bridge.rig import TextRig
from epochq.drivers.broker import parse_address
from epochq.drivers.errors import BadLink, LinkError
from epochq.drivers.link import Lost
from epochq.drivers.mqtt_client import LOST, Client, Message, connect


class JsonRig(TextRig):
    """A connection has one will, so each command topic has a connection, whose will is its stop."""

    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        self._states = by_topic(orders.sensors, {})
        self._commands = by_topic(orders.actuators, orders.constants)
        self._stops = {
            topic: Message(topic, orders.stop[0].encode() if orders.stop else form.fill(self._at_rest), qos=1)
            for topic, form in self._commands.items()
        }
        self._streams = {
            topic: Stream([self._signals[name] for name in form.names], self._period_s)
            for topic, form in self._states.items()
        }
        self._series = list(self._streams.values())
        self._latest: dict[str, Message] = {}
        self._clients: dict[str, Client] = {}
        self._connections = contextlib.AsyncExitStack()

    async def connect(self, lost: Lost) -> None:
        address = parse_address(self.orders.url)
        for topic in self._stops or [""]:
            connection = connect(address, self._received, will=self._stops.get(topic), version_3=True)
            self._clients[topic] = client = await self._connections.enter_async_context(connection)
            client.closed.add_done_callback(lambda _: lost(LOST))

    async def _make_contact(self) -> None:
        self._send_stop()
        self._subscriber = next(iter(self._clients.values()))
        for topic in self._states:
            await self._subscriber.subscribe(topic)
        await self._await_samples()

    async def close(self) -> bool:
        """If the broker does not confirm the stops, there is no goodbye, so that it sends the wills."""
        try:
            async with self._connections:
                clients, self._clients = self._clients, {}
                for topic in self._stops.keys() & clients.keys():
                    await clients[topic].publish(self._stops[topic])
        except LinkError:
            return False
        return self._stops.keys() <= clients.keys()

    def _received(self, message: Message) -> None:
        if (form := self._states.get(message.topic)) is None:
            return
        self._subscriber.acknowledge_now()  # or the next would come late, and be stamped wrongly
        self._latest[message.topic] = message
        numbers = None if message.retain else form.parse(message.payload)  # a retained one is of any age
        if numbers is None or not self._streams[message.topic].add(numbers, perf_counter()):
            self._reject(message.payload)

    def _send_command(self, values: Mapping[str, float]) -> None:
        for topic, form in self._commands.items():
            self._clients[topic].publish_now(topic, form.fill(values))

    def _send_stop(self) -> None:
        for topic in self._stops.keys() & self._clients.keys():
            self._clients[topic].publish_now(topic, self._stops[topic].payload)

    def _explain_absence(self, series: Series) -> LinkError:
        topic = next(topic for topic, stream in self._streams.items() if stream is series)
        if (latest := self._latest.get(topic)) is None:
            listen = f"epochq doctor --link {self.orders.url}"
            return LinkError(f"nothing arrives on {topic}; is the device on? `{listen}` shows what does")
        sent = shown(latest.payload)
        if latest.retain:
            return LinkError(
                f"{topic} has only a retained message, which may be old: {sent}; is the device on?"
            )
        return BadLink(
            f"link.sensors: {topic} should carry {self._states[topic]}, but the device sends {sent}"
        )
