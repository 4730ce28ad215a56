import asyncio
from pathlib import Path

import pytest

from epochq.drivers.broker import Address, parse_address
from epochq.drivers.errors import BadLink, Denied, LinkError
from epochq.drivers.links import make_link
from epochq.drivers.mqtt_client import Message, connect
from tests.broker import Broker, make_certificate
from tests.stand import in_event_loop, until


def visit(url, **options):
    async def go():
        inbox = asyncio.Queue()
        async with connect(parse_address(url), inbox.put_nowait, **options) as client:
            await client.subscribe("here")
            await client.publish(Message("here", b"hello", qos=1))
            return (await inbox.get()).payload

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


def test_login_and_certificate_are_checked(monkeypatch):
    with Broker(login=("me", "secret"), tls=True) as broker:
        with pytest.raises(BadLink, match="certificate is not trusted"):
            visit(broker.url())
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        assert visit(broker.url()) == b"hello"
        with pytest.raises(BadLink, match="certificate is not trusted"):
            visit(f"mqtts://localhost:{broker.port}")
        monkeypatch.setenv("EPOCHQ_MQTT_PASSWORD", "wrong-secret")
        with pytest.raises(BadLink, match="refused the login") as refusal:
            visit(broker.url())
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


def test_a_client_certificate_is_shown_and_each_mistake_with_it_is_named(monkeypatch, tmp_path):
    stranger, strangers_key = map(str, make_certificate(tmp_path, "stranger"))
    with Broker(tls=True, certificates=True) as broker:
        authority, ours, key = (broker.environment[f"EPOCHQ_MQTT_{name}"] for name in ("CA", "CERT", "KEY"))
        monkeypatch.setenv("EPOCHQ_MQTT_CA", authority)

        def visit_with(certificate, key):
            monkeypatch.setenv("EPOCHQ_MQTT_CERT", certificate)
            monkeypatch.setenv("EPOCHQ_MQTT_KEY", key)
            return visit(broker.url())

        assert visit_with(ours, key) == b"hello"
        (both := tmp_path / "both.pem").write_text(Path(ours).read_text() + Path(key).read_text())
        assert visit_with(str(both), "") == b"hello"
        for *files, words in (
            ("", "", "wants a client certificate, set EPOCHQ_MQTT_CERT"),
            (stranger, strangers_key, "does it trust the client certificate"),
            (ours, strangers_key, "its own key"),
            (ours, str(tmp_path / "missing"), "readable PEM files"),
            ("", key, "needs its certificate file"),
        ):
            with pytest.raises(BadLink, match=words):
                visit_with(*files)


@in_event_loop
async def test_a_publish_that_the_access_list_denies_is_an_error():
    with Broker(access=["topic readwrite open", "topic read #"]) as broker:
        async with connect(parse_address(broker.url())) as client:
            with pytest.raises(Denied, match=r"refused a message to shut \(Not authorized"):
                await client.publish(Message("shut", b"x", qos=1))
            await client.publish(Message("open", b"x", qos=1))
        with pytest.raises(Denied, match="epochq-link/rig/device"):
            await make_link(broker.url("rig")).open(len, len)


@in_event_loop
async def test_messages_larger_than_the_sockets_buffer_cross_tls_whole(monkeypatch):
    with Broker(tls=True) as broker:
        monkeypatch.setenv("EPOCHQ_MQTT_CA", broker.environment["EPOCHQ_MQTT_CA"])
        arrived, payloads = [], [b"a" * 8_000_000, b"b", b"c"]
        async with connect(parse_address(broker.url()), arrived.append, timeout_s=60) as client:
            await client.subscribe("here")
            await asyncio.gather(*(client.publish(Message("here", payload)) for payload in payloads))
            await until(lambda: len(arrived) == 3)
        assert [message.payload for message in arrived] == payloads


@in_event_loop
async def test_whatever_waits_on_a_lost_connection_is_told():
    with Broker() as broker:
        async with connect(parse_address(broker.url()), timeout_s=60) as client:
            broker.freeze()
            waits = client.idle(asyncio.Event()), client.publish(Message("a", b"", 1)), client.subscribe("a")
            waiting = asyncio.gather(*waits, return_exceptions=True)
            await asyncio.sleep(0)
            broker.kill()
            assert ["was lost" in str(error) for error in await waiting] == [True] * 3
            with pytest.raises(LinkError, match="was lost"):
                await client.publish(Message("a", b""))
