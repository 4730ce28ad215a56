"""The device module as it is shipped: copied next to a user's file, and run by CPython or MicroPython."""

import asyncio
import contextlib
import os
import re
import shutil
import struct
import subprocess
import sys
import tty

import pytest

from epochq.drivers import device, protocol
from epochq.drivers.broker import parse_address
from epochq.drivers.conversation import Conversation
from epochq.drivers.device import frame
from epochq.drivers.link import Link
from epochq.drivers.links import make_link
from epochq.drivers.mqtt_client import Message, connect
from epochq.drivers.serial_link import Descriptor
from tests.broker import Broker
from tests.parts import ROOT, require
from tests.stand import PATIENT_S, drive, in_event_loop, until

RIG = """
import time
from epochq_device import Device
motor = 0.0
def drive(values):
    global motor
    if values[0] != motor:
        motor = values[0]
        with open("motor", "a") as log:
            log.write(str(motor) + " ")
    while motor == 7:
        time.sleep(0.01)
    if motor == 13:
        raise RuntimeError("a bug in the user's code")
device = Device(["echo"], ["motor"], read=lambda: [motor], drive=drive, safe=lambda: drive([0.0]))
"""
WIFI = """
STA_IF = 0
class WLAN:
    PM_NONE = 0
    def __init__(self, interface): self.joined = self.awake = False
    def active(self, on): pass
    def disconnect(self): pass
    def config(self, pm): self.awake = pm == self.PM_NONE
    def connect(self, name, password): self.joined = self.awake
    def isconnected(self): return self.joined
"""
SERIAL = """
import sys
from epochq_device import serve_serial
from rig import device
if sys.implementation.name == "micropython":
    port = open(sys.argv[1], "r+b")
else:
    import serial
    port = serial.Serial(sys.argv[1], timeout=0)
serve_serial(device, port)
"""


class Board:
    def __init__(self, python, folder):
        self.program, self.folder = sys.executable if python == "cpython" else require("micropython"), folder
        shutil.copy(ROOT / "drivers/device.py", folder / "epochq_device.py")
        (folder / "rig.py").write_text(RIG)
        (folder / "motor").touch()

    @contextlib.contextmanager
    def running(self, main, *arguments):
        (self.folder / "main.py").write_text(main)
        with subprocess.Popen([self.program, "main.py", *arguments], cwd=self.folder) as self.process:
            try:
                yield
            finally:
                self.process.kill()

    def history(self):
        return [float(word) for word in (self.folder / "motor").read_text().split()]

    async def drives_and_stops(self, conversation, value, upset, watchdog_s=PATIENT_S):
        conversation.watchdog_s = watchdog_s
        await conversation.arm()
        drive(conversation, [value])
        assert (await conversation.sample()).readings == (value,)
        upset()
        await until(lambda: self.history()[-2:] == [value, 0.0])


@pytest.fixture(params=["cpython", "micropython"])
def board(request, tmp_path):
    return Board(request.param, tmp_path)


def esp32_example(board, **settings):
    (board.folder / "network.py").write_text(WIFI)
    text = (ROOT / "drivers/firmware/esp32/main.py").read_text()
    for name, value in settings.items():
        text, count = re.subn(rf"(?m)^{name} = .*$", f"{name} = {value!r}", text)
        assert count == 1
    return text


@in_event_loop
async def test_the_esp32_example_over_a_broker(board, monkeypatch):
    with Broker(login=("me", "secret")) as broker:
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        main = esp32_example(board, BROKER="127.0.0.1", PORT=broker.port, USER="me", PASSWORD="secret")
        conversation, topic = Conversation(make_link(broker.url("rig"))), "epochq-link/rig/device"
        async with connect(parse_address(broker.url())) as other:
            await other.publish(Message(topic, frame(bytes([device.ESTOP]) + bytes(10)), qos=1, retain=True))
        with board.running(main):
            await conversation.open(30)
            async with connect(parse_address(broker.url())) as other:
                await other.publish(Message(topic, b"x" * 3_000_000, qos=1))  # far more than a board's memory
            conversation.watchdog_s = 30
            await conversation.sample()
            await board.drives_and_stops(conversation, 1.0, broker.freeze, watchdog_s=0.4)
            broker.thaw()
            await board.drives_and_stops(conversation, 2.0, broker.start, watchdog_s=600)
            await conversation.close()
            await conversation.open(30)
            await board.drives_and_stops(
                conversation, 3.0, lambda: conversation.send(device.STOP), watchdog_s=600
            )
            await conversation.close()


@in_event_loop
async def test_the_esp32_example_with_tls_and_a_client_certificate(board, monkeypatch):
    with Broker(tls=True, certificates=True) as broker:
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        files = {f"{kind}_FILE": broker.environment[f"EPOCHQ_MQTT_{kind}"] for kind in ("CA", "CERT", "KEY")}
        main = esp32_example(board, BROKER="127.0.0.1", PORT=broker.port, **files)
        with board.running(main):
            conversation = Conversation(make_link(broker.url("rig")))
            await conversation.open(30)
            await board.drives_and_stops(conversation, 1.0, broker.kill, watchdog_s=600)
            await conversation.close()


class NearEnd(Link):
    """The board opens the pty by name, so the host gets the other end."""

    def __init__(self, fd):
        self.fd = fd

    async def open(self, received, lost, will=b""):
        self.pump = Descriptor(self.fd, received, lost)

    def send(self, data):
        self.pump.send(data)

    async def close(self):
        self.pump.close()


@in_event_loop
async def test_serial_with_a_hang_and_a_bug_in_the_users_code(board):
    near, far = os.openpty()
    tty.setraw(far)
    modes = tty.tcgetattr(far)
    modes[tty.CC][tty.VMIN] = 0  # as on a board's UART, a read gives what has arrived
    tty.tcsetattr(far, tty.TCSANOW, modes)
    os.set_blocking(near, False)
    with board.running(SERIAL, os.ttyname(far)):
        conversation = Conversation(NearEnd(near))
        await conversation.open(30)
        await board.drives_and_stops(conversation, 1.0, lambda: None, watchdog_s=0.4)
        await conversation.arm()
        drive(conversation, [7.0])  # which hangs until safe() is called
        await until(lambda: board.history()[-2:] == [7.0, 0.0])
        conversation.watchdog_s = PATIENT_S
        await conversation.arm()
        drive(conversation, [13.0])
        assert await asyncio.to_thread(board.process.wait, 30) != 0
        assert board.history()[-2:] == [13.0, 0.0]
        await conversation.close()
    os.close(near)
    os.close(far)


def test_a_request_that_comes_just_after_the_timer_cut_the_outputs_finds_the_device_safe():
    times = iter([])
    subject = device.Device(
        ["x"], ["u"], read=lambda: [0], drive=list, safe=list, clock=lambda: next(times, 0), boot=1
    )
    subject.receive(protocol.request(device.ARM, 7, 1, 0, struct.pack("<IHI", 1, 0, 100)))
    assert subject.armed
    times = iter([100_000, 99_999, 99_999])  # the loop read the clock just before the timer did
    subject.cut_off_if_overdue()
    subject.receive(protocol.request(device.POLL, 7, 2, 0))
    assert (subject.state, subject.cause) == (device.SAFE, device.WATCHDOG)
