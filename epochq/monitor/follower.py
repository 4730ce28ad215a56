"""A monitor's connection to the broker: it fills the fleet, sends its commands, and reconnects."""

import asyncio
import contextlib
import dataclasses
import json

from epochq.drivers.broker import TOPIC_LEVEL, Address
from epochq.drivers.errors import BadLink, Denied, LinkError
from epochq.drivers.mqtt_client import Client, Message, connect
from epochq.monitor.fleet import Fleet
from epochq.monitor.watched import WatchedRun
from epochq.telemetry.remote import REFUSALS
from epochq.telemetry.topics import (
    EVERYONE,
    LARGEST_MESSAGE,
    RETAINED,
    STREAMED,
    setpoint_topic,
    stop_command,
    topic,
)

CONNECTING = "connecting"

_RETRY_S = 0.5
_ROUND_S = 0.25
_HUNG_S = 1.5  # sooner than the runs would seem silent


class Follower:
    """Follows every run, or only those under the name in the address."""

    def __init__(self, address: Address) -> None:
        self.fleet = Fleet(str(dataclasses.replace(address, name=None)))
        self.fleet.trouble = CONNECTING
        self._address = address
        self._scope = address.name or EVERYONE
        self._wake = asyncio.Event()
        self._to_forget: set[str] = set()
        self._setpoints_due: dict[str, bytes] = {}
        """By topic."""
        self._fetched: set[str] = set()
        self._broadcast_due = self.has_connected = False

    def stop(self, run: WatchedRun | None = None) -> None:
        """Ask a run to stop, or with none every run."""
        if run:
            run.ask_to_stop()
        else:
            self.fleet.stop_all()
            # For runs that cannot be heard. It names none, so it goes at once or never.
            self._broadcast_due = self.fleet.trouble in ("", CONNECTING)
        self._wake.set()

    def change(self, run: WatchedRun, sensor: str, value: str) -> str:
        """Send a setpoint, once, for the run to judge. Returns why it is not sent, if it is not."""
        if self.fleet.trouble:
            return self.fleet.trouble
        if not run.status.remote_setpoints:
            return REFUSALS["off"]
        if all(each.name != sensor for each in run.status.setpoints) or not TOPIC_LEVEL.fullmatch(sensor):
            return REFUSALS["unknown"]
        # It is stamped by the run's own clock, which need not agree with ours.
        request = {"value": value, "run": run.run, "time": run.status.time + run.quiet_s}
        self._setpoints_due[setpoint_topic(run.name, sensor)] = json.dumps(request).encode()
        self._wake.set()
        return ""

    def forget(self, run: WatchedRun) -> None:
        run.forget()
        self._to_forget.add(run.name)

    async def run(self) -> None:
        """Never returns. Raises `BadLink` if the broker refuses the first login or is not to be trusted."""
        while True:
            try:
                await self._connection()
            except (LinkError, OSError) as failure:
                if isinstance(failure, BadLink) and not self.has_connected:
                    raise
                self.fleet.trouble, self._broadcast_due = str(failure), False
            for run in self.fleet.runs.values():
                if run.stop and not run.over:  # a broker that restarts forgets the stops that it held
                    run.ask_to_stop()
            await asyncio.sleep(_RETRY_S)

    async def _connection(self) -> None:
        self._fetched.clear()
        async with connect(self._address, self._receive, largest=LARGEST_MESSAGE) as client:
            name = "+" if self._scope == EVERYONE else self._scope
            await client.subscribe(topic(name, "status"))
            # One at a time, because a broker queues only so many retained messages for a client.
            for kind in RETAINED[1:] + STREAMED:
                with contextlib.suppress(Denied):
                    await client.subscribe(topic(name, kind))
            self.has_connected = True
            while True:
                alarm = asyncio.get_running_loop().call_later(_HUNG_S, self._hung)
                try:
                    await self._send_stops(client)
                    while self._setpoints_due:
                        await client.publish(Message(*self._setpoints_due.popitem()))
                    await self._clear_forgotten(client)
                    await self._fetch_retained(client)
                    await client.unsubscribe(topic(EVERYONE, "status"))  # only to have an answer
                finally:
                    alarm.cancel()
                self.fleet.trouble = ""
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(client.idle(self._wake), _ROUND_S)

    def _hung(self) -> None:
        self.fleet.trouble = f"{self.fleet.source}: the broker does not answer"

    async def _send_stops(self, client: Client) -> None:
        async def send(run: WatchedRun) -> None:
            run.stop_due = False
            try:
                await client.publish(Message(topic(run.name, "command"), stop_command(run.run), qos=1))
                run.stop = "sent"
            except Denied:
                run.stop = "refused"

        if self._broadcast_due:
            self._broadcast_due = False
            with contextlib.suppress(Denied):
                await client.publish(Message(topic(self._scope, "command"), stop_command(), qos=1))
        await asyncio.gather(*map(send, self.fleet.stops_due()))

    async def _clear_forgotten(self, client: Client) -> None:
        """Retained messages belong to a name. A live run under it replaces its status within a second."""
        while self._to_forget:
            name = self._to_forget.pop()
            others = [run for run in self.fleet.named(name) if run.listed]
            if all(run.live for run in others):
                for kind in ["status"] if others else RETAINED:
                    await client.publish(Message(topic(name, kind), b"", retain=True))

    async def _fetch_retained(self, client: Client) -> None:
        """RabbitMQ sends retained messages only to a subscription without wildcards."""
        names = {run.name for run in self.fleet.shown()} - self._fetched
        if names and self._scope == EVERYONE:
            self._fetched.add(name := names.pop())
            for kind in RETAINED:
                with contextlib.suppress(Denied):
                    await client.subscribe(topic(name, kind))
                await client.unsubscribe(topic(name, kind))
            self._wake.set()

    def _receive(self, message: Message) -> None:
        _, *levels, kind = message.topic.split("/")
        name = ".".join(levels)  # RabbitMQ turns a name's dots into slashes
        if message.retain:
            self._fetched.add(name)
        self.fleet.receive(name, kind, message.payload)
