import asyncio
from pathlib import Path

import pytest

from epochq.drivers.broker import Address, connect, parse_address
from epochq.drivers.errors import BadLink, LinkError
from tests.broker import Broker
from tests.stand import in_event_loop, until


def visit(url, **options):
    async def go():
        async with connect(parse_address(url), **options) as client:
            await client.subscribe("here")
            await client.publish("here", b"hello")
            return (await anext(client.messages)).payload

    return asyncio.run(go())


def test_addresses():
    assert parse_address("mqtt://pi") == Address("pi", 1883)
    assert parse_address("mqtts://[::1]/rig-1/") == Address("::1", 8883, True, "rig-1")
    assert str(parse_address("mqtts://[::1]:9/a")) == "mqtts://[::1]:9/a"


@pytest.mark.parametrize(
    "url",
    [
        "mqtt://me:secret@pi/rig",
        "mqtt://me:secret",
        "mqtt://pi/rig?password=secret",
        "mqtt://pi/secret/+",
        "mqtt://pi:99999",
        "mqtt://a..b",
        "mqtt:///rig",
        "http://pi",
    ],
)
def test_bad_addresses_are_refused_and_not_repeated(url):
    with pytest.raises(BadLink) as refusal:
        parse_address(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("largest", [None, 1000])
def test_login_and_certificate_are_checked(monkeypatch, largest):
    with Broker(login=("me", "secret"), tls=True) as broker:
        with pytest.raises(BadLink, match="certificate is not trusted"):
            visit(broker.url(), largest=largest)
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        assert visit(broker.url(), largest=largest) == b"hello"
        with pytest.raises(BadLink, match="certificate is not trusted"):
            visit(f"mqtts://localhost:{broker.port}", largest=largest)
        monkeypatch.setenv("EPOCHQ_MQTT_PASSWORD", "wrong-secret")
        with pytest.raises(BadLink, match="refused the login") as refusal:
            visit(broker.url(), largest=largest)
        assert "secret" not in str(refusal.value)


def test_each_failure_to_connect_has_its_own_line():
    with Broker() as broker:
        with pytest.raises(LinkError, match="TLS handshake failed"):
            visit(broker.url().replace("mqtt", "mqtts"))
        broker.freeze()
        with pytest.raises(LinkError, match="does not answer"):
            visit(broker.url(), timeout_s=0.1)
        broker.kill()
        with pytest.raises(LinkError, match="no broker is listening"):
            visit(broker.url())


@in_event_loop
async def test_a_connection_that_succeeds_after_its_deadline_is_closed(monkeypatch):
    with Broker(tls=True) as broker:
        monkeypatch.setenv("EPOCHQ_MQTT_CA", broker.environment["EPOCHQ_MQTT_CA"])
        before = set(Path("/dev/fd").iterdir())
        broker.freeze()
        with pytest.raises(LinkError, match="does not answer"):
            async with connect(parse_address(broker.url()), timeout_s=0.1):
                pass
        broker.thaw()
        await until(lambda: len(set(Path("/dev/fd").iterdir())) <= len(before))


def test_a_write_that_is_pending_when_the_socket_closes_is_dropped_quietly(caplog):
    async def go(url):
        async with connect(parse_address(url)) as client:
            await client.subscribe("here")
            client._client.publish("here", b"last words")
            client.abandon()
            await asyncio.sleep(0.05)

    with Broker() as broker:
        asyncio.run(go(broker.url("rig")))
    assert not [record for record in caplog.records if record.name == "asyncio"]
