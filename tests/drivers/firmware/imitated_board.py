"""Serves a device under MicroPython's unix port, with a board's own modules imitated on a virtual clock.

Usage: imitated_board.py ROOT BOARD LINK TROUBLE. A host arms the device, and exchanges at 200 Hz. TROUBLE
begins at TROUBLE_MS, and what has happened by END_MS is printed as JSON.
"""

import binascii
import json
import struct
import sys

ROOT, BOARD, LINK, TROUBLE = sys.argv[1:]
TROUBLE_MS, END_MS = 300, 20_000
TCP_NODELAY = {"esp32": 1, "rp2": 64, "esp8266": 64}.get(BOARD)  # "esp32-1.20" has none

seen = {"motor": 0, "off_ms": None, "restart_ms": None, "late_ms": [], "nodelay": False}
now_ms, timer, watchdog = 0.0, None, None


def finish():
    print(json.dumps(seen))
    raise SystemExit


def set_motor(value):
    if seen["restart_ms"] is None:
        if seen["motor"] and not value:
            seen["off_ms"] = now_ms - TROUBLE_MS
        seen["motor"] = value


def spend(ms, *, in_driver=False):
    """A soft timer runs between bytecodes, and so not while a driver's C code blocks."""
    global now_ms
    end = now_ms + ms
    while now_ms < end:
        now_ms = min(end, now_ms + 1)
        if watchdog and now_ms >= watchdog.due:
            set_motor(0)
            seen["restart_ms"] = now_ms - TROUBLE_MS
            finish()
        if now_ms >= END_MS:
            finish()
        if timer and now_ms >= timer.due and not in_driver:
            timer.due = END_MS  # a callback is never interrupted by another
            timer.callback(timer)
            timer.due = now_ms + timer.period


class Timer:
    PERIODIC = 1

    def __init__(self, number):
        if number not in (range(4) if BOARD == "esp32" else [-1]):
            raise ValueError("no such timer")

    def init(self, *, mode, period, callback):
        global timer
        timer, self.period, self.callback, self.due = self, period, callback, now_ms + period


class WDT:
    def __init__(self, *, timeout=5000):
        global watchdog
        least, most = {"rp2": (1, 8388), "esp8266": (5000, 5000), "esp32-1.20": (1000, 1e9)}.get(
            BOARD, (1, 1e9)
        )
        if not least <= timeout <= most:
            raise ValueError("timeout")
        watchdog, self.timeout = self, timeout
        self.feed()

    def feed(self):
        watchdog.due = now_ms + watchdog.timeout


class Host:
    """Also the port or the socket that leads to it."""

    def __init__(self):
        self.number, self.stamp, self.due = 0, 0, 0.0

    def pending(self):
        return now_ms >= self.due

    def read(self, _):
        spend(0.1)
        if not self.pending():
            return None
        seen["late_ms"].append(now_ms - self.due)
        self.number, self.due = self.number + 1, self.due + 5
        if self.number == 1:
            kind, body = device.ARM, struct.pack("<IHI", 1, 0, 100)
        else:
            kind, body = device.EXCHANGE, struct.pack("<f", 1)
        message = struct.pack("<BIHI", kind, 7, self.number, int(now_ms * 1000)) + body
        data = device.frame(message)
        assert device.crc32(message) == binascii.crc32(message)
        return bytes([0x30, len(data) + 2, 0, 0]) + data if LINK == "mqtt" else data

    def write(self, data):
        return len(data)

    def setsockopt(self, level, option, on):
        if not TCP_NODELAY:
            raise OSError(92)
        seen["nodelay"] = (level, option, on) == (6, TCP_NODELAY, 1)

    settimeout = setblocking = connect = close = lambda *_: None


class Poller:
    def register(self, stream, events):
        self.events = events

    def poll(self, ms):
        if self.events == 1 and ms and not host.pending():
            spend(10 if BOARD.startswith("esp32") else ms)
        return self.events == 4 or host.pending() or spend(0.1)


class Module:
    def __init__(self, name, **members):
        for key, value in members.items():
            setattr(self, key, value)
        sys.modules[name] = self


def drive(values):
    if now_ms < TROUBLE_MS:
        return set_motor(values[0])
    if TROUBLE in ("ctrl-c", "in-safe"):
        raise KeyboardInterrupt
    if TROUBLE == "link-lost":
        raise OSError(104)
    if TROUBLE == "slow":
        spend(120)
        host.due = END_MS
        return set_motor(values[0])
    while True:
        if TROUBLE == "driving-loop":
            set_motor(values[0])
        spend(1, in_driver=TROUBLE == "driver")


def safe():
    if TROUBLE == "in-safe" and now_ms:
        spend(END_MS)
    set_motor(0)


def network():
    if TROUBLE == "idle":
        spend(END_MS, in_driver=True)
    if TROUBLE == "link-lost" and now_ms:
        spend(END_MS if BOARD.startswith("esp32") else 2000, in_driver=True)
        spend(END_MS)


host = Host()
Module("machine", Timer=Timer, WDT=WDT)
Module("select", poll=Poller, POLLIN=1, POLLOUT=4)
Module(
    "time",
    ticks_us=lambda: int(now_ms * 1000),
    ticks_diff=lambda a, b: a - b,
    sleep=lambda s: spend(s * 1000),
)
Module("sys", implementation=sys.implementation, platform=BOARD.split("-")[0])
Module("binascii", **({} if BOARD == "esp8266" else {"crc32": binascii.crc32}))
Module(
    "socket",
    **{"AF_INET": 2, "SOCK_STREAM": 1, "socket": lambda *_: host, "getaddrinfo": lambda *_: [[0] * 5]},
    **({"TCP_NODELAY": TCP_NODELAY} if TCP_NODELAY else {}),
)
sys.path.insert(0, ROOT + "/drivers")
import device  # noqa: E402

assert (device.crc32 is binascii.crc32) == (BOARD != "esp8266")
rig = device.Device(["x"], ["u"], read=lambda: [0], drive=drive, safe=safe, boot=1)
try:
    if LINK == "mqtt":
        device.serve_mqtt(rig, "broker", "rig", network=network)
    else:
        device.serve_serial(rig, host)
except KeyboardInterrupt:
    spend(END_MS)  # at the REPL
