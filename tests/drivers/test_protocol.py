import json
import struct
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epochq.drivers import device, protocol
from epochq.drivers.device import Decoder, Device, frame
from epochq.drivers.errors import BadLink
from epochq.drivers.timing import lag_for
from tests.parts import ROOT, require

VECTORS = json.loads((ROOT / "drivers/vectors.json").read_text())
messages = st.binary(min_size=7, max_size=device.MAX_FRAME - 5)


@pytest.mark.parametrize("python", ["cpython", "micropython"])
def test_the_device_module_follows_the_vectors(python):
    program = sys.executable if python == "cpython" else require("micropython")
    done = subprocess.run(
        [program, ROOT / "tests/drivers/replay_vectors.py", ROOT], capture_output=True, text=True
    )
    assert done.stdout == f"{len(VECTORS['conversation'])}\n", done.stdout + done.stderr


def test_the_page_shows_every_vector():
    page = (ROOT / "docs/protocol.md").read_text()
    texts = [text for example in VECTORS["frames"] for text in example.values()]
    texts += [row[key] for row in VECTORS["conversation"] for key in ("send", "reply") if row[key]]
    assert [text for text in texts if f"`{text}`" not in page] == []


def test_four_sensors_at_200_hz_fit_115200_baud():
    rig = Device("abcd", "u", read=lambda: (1, 2, 3, 4), drive=print, safe=int)
    poll = protocol.request(device.POLL, 1, 1, 0)
    command = protocol.request(device.COMMAND, 1, 2, 0, protocol.values([1.0]))
    assert (len(poll), len(command), len(rig.receive(poll))) == (18, 22, 42)
    assert 42 * 10 * 200 < 115_200


@given(st.lists(st.tuples(st.binary(max_size=300), messages), max_size=5), st.integers(1, 400))
def test_messages_survive_any_noise_between_them_and_any_chunking(parts, chunk):
    stream, decoder = b"".join(noise + frame(message) for noise, message in parts), Decoder()
    found = [m for at in range(0, len(stream), chunk) for m in decoder.feed(stream[at : at + chunk])]
    assert found == [message for _, message in parts]


@given(messages, st.data())
def test_a_damaged_frame_is_never_taken_for_another_and_spares_the_next(message, data):
    wire = bytearray(frame(message))
    at = data.draw(st.integers(1, len(wire) - 2))
    wire[at : at + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    assert Decoder().feed(bytes(wire) + frame(b"the next")) in ([b"the next"], [message, b"the next"])


def test_every_single_bit_error_is_caught():
    wire = frame(bytes(range(30)))
    for bit in range(8, 8 * len(wire) - 8):
        damaged = (int.from_bytes(wire, "little") ^ 1 << bit).to_bytes(len(wire), "little")
        assert Decoder().feed(damaged) == []


def test_a_flood_with_no_zero_is_not_kept():
    decoder = Decoder()
    for _ in range(100):
        assert decoder.feed(b"x" * 100_000) == []
        assert len(decoder.unfinished) <= device.MAX_FRAME + 1
    assert decoder.feed(frame(b"at last")) == [b"at last"]
    assert decoder.feed(frame(b"\1" * 250)) == []


class Clocked:
    def __init__(self, now=0):
        self.now, self.motor = now, None
        self.device = Device(
            "x", "u", read=lambda: [0], drive=self.drive, safe=self.drive, clock=lambda: self.now, boot=7
        )

    def drive(self, values=None):
        self.motor = values

    def send(self, kind, number, body=b"", host=1):
        return self.device.receive(protocol.request(kind, host, number, self.now & device.WRAP, body))

    def start(self):
        self.send(device.ARM, 1, struct.pack("<IHI", 7, 0, 0))
        self.send(device.COMMAND, 2, protocol.values([1.0]))
        assert self.motor == (1.0,)
        return self


requests = st.lists(
    st.tuples(st.integers(0, 12), st.integers(0, 0xFFFF), st.binary(max_size=20)), max_size=20
)


@given(requests)
def test_nothing_moves_without_an_arm_that_quotes_the_boot_id(sent):
    rig = Clocked()
    for kind, number, body in sent:
        rig.send(kind, number, body.replace(b"\7", b"\10"))
        assert rig.motor is None and not rig.device.armed


@given(requests)
def test_another_host_can_neither_drive_an_armed_device_nor_keep_it_armed(sent):
    rig = Clocked().start()
    for kind, number, body in sent:
        rig.now += 4000
        if kind != device.ESTOP:
            rig.send(kind, number, body, host=2)
        assert rig.motor == (1.0,)
    rig.now = 100_000
    rig.device.update()
    assert rig.motor is None


@pytest.mark.parametrize("start", [0, 2**32 - 50_000])
def test_the_watchdog_takes_100_ms_even_as_the_clock_wraps(start):
    rig = Clocked(start).start()
    rig.now += 99_999
    rig.device.update()
    assert rig.motor
    rig.now += 1
    rig.send(device.COMMAND, 3, protocol.values([1.0]))  # too late, though nothing called update
    assert (rig.motor, rig.device.cause) == (None, device.WATCHDOG)


@given(st.binary(max_size=60))
def test_any_welcome_is_read_or_refused(body):
    try:
        assert protocol.read_welcome(bytes(7) + b"\1" + body, 1).sensors
    except BadLink as refusal:
        assert "\n" not in str(refusal)


def test_the_lag_follows_the_round_trip_and_does_not_flap():
    assert [lag_for(ms / 1000, 0.02) for ms in (1, 7, 9, 24, 26, 60)] == [0, 0, 1, 1, 2, 3]
    assert [lag_for(ms / 1000, 0.02, last=1) for ms in (1, 7, 26, 60)] == [0, 1, 1, 3]
