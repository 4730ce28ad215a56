"""The monitor's connection and `--stop`, with no page."""

import asyncio

import pytest

from epochq.controller.errors import EpochqError
from epochq.drivers import mqtt_client
from epochq.drivers.broker import parse_address
from epochq.monitor import program
from epochq.monitor.follower import Follower
from epochq.telemetry.messages import Health
from tests.broker import Broker
from tests.watching import PATIENCE_S, Listener, Robots, status


@pytest.fixture
def broker():
    with Broker() as broker:
        yield broker


@pytest.mark.parametrize(
    ("name", "retained", "said"),
    [
        ("all", None, "no controller has reported"),
        ("rig", None, "no controller named rig"),
        ("all", status("offline", time=0), r"not confirmed by: rig \(offline, stop sent"),
        ("rig", status("stopped", twins={"b": "silent"}), r"not confirmed by: rig \(b\) \(silent"),
    ],
    ids=["nobody", "nobody of that name", "offline", "a frozen twin"],
)
def test_the_command_fails_unless_every_stop_is_confirmed(broker, monkeypatch, name, retained, said):
    async def until_heard(fleet):
        while fleet.trouble or any(run.stop == "waiting" for run in fleet.shown()):
            await asyncio.sleep(0.01)

    if retained:
        with Listener(broker) as sender:
            sender.publish("epochq/rig/status", retained, retain=True)
    monkeypatch.setattr(program, "_until_at_rest", until_heard)  # rather than for 8 s
    with pytest.raises(EpochqError, match=said) as failure:
        asyncio.run(program.stop(parse_address(broker.url(name)), False))
    assert failure.value.exit_status == 1


def test_the_command_outlasts_an_outage_or_says_that_nothing_was_sent(broker, monkeypatch):
    async def stop_and_restart():
        asyncio.get_running_loop().call_later(0.1, broker.start)
        await program.stop(parse_address(broker.url("all")), False)

    broker.kill()
    with Robots(broker.url()) as robots:
        robots.start("rig", "one")
        robots.start("rig", "two")
        asyncio.run(stop_and_restart())
        assert robots.stopped == {"one", "two"}
    broker.kill()
    monkeypatch.setattr(program, "_STOP_S", 0.2)
    with pytest.raises(EpochqError, match="no stop was sent"):
        asyncio.run(program.stop(parse_address(broker.url("all")), False))


def test_retained_messages_are_fetched_from_a_broker_that_keeps_them_from_wildcards(broker, monkeypatch):
    """mosquitto does as RabbitMQ does, when a subscription asks for no retained messages."""
    subscribe = mqtt_client.mqtt.Client.subscribe

    def as_rabbitmq(client, topic, qos, _):
        options = mqtt_client.SubscribeOptions(qos, retainHandling=2 * ("+" in topic))
        return subscribe(client, topic, options=options)

    async def follow():
        follower = Follower(parse_address(broker.url()))
        following = asyncio.create_task(follower.run())
        while not any(run.newest(Health) for run in follower.fleet.shown()):
            await asyncio.sleep(0.01)
        following.cancel()

    with Listener(broker) as sender, Robots(broker.url()) as robots:
        sender.publish("epochq/rig/health", '{"run": "rig"}', retain=True)
        monkeypatch.setattr(mqtt_client.mqtt.Client, "subscribe", as_rabbitmq)
        robots.start("rig")
        asyncio.run(asyncio.wait_for(follow(), PATIENCE_S))
