"""The device side of epochq's wire protocol, in one file for CPython and MicroPython.

Copy it to the board as `epochq_device.py`. Give `Device` your functions, then call `serve_serial` or
`serve_mqtt`. No function may block. If one does, those two turn the outputs off, and a board restarts.

    SAFE --ARM--> ARMED --RESET--> RESETTING --done--> RUNNING;   ARMED --COMMAND--> RUNNING
    those three --STOP, GONE, watchdog, bad command--> SAFE
    any --emergency--> LATCHED --RELEASE--> SAFE
"""

import binascii
import errno
import math
import os
import select
import struct
import sys
import time

TYPE_CHECKING = False  # MicroPython has no typing module
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

VERSION = 1
HELLO, ARM, RESET, POLL, COMMAND, EXCHANGE, STOP, GONE, ESTOP, RELEASE = range(1, 11)
WELCOME, SAMPLE = 0x81, 0x82
SAFE, ARMED, RESETTING, RUNNING, LATCHED, BUSY = range(6)
BOOTED, STOPPED, WATCHDOG, EMERGENCY, BAD_COMMAND, LINK_LOST = range(6)

HEADER = "<BIH"  # kind, host, sequence number
HEADER_BYTES = 7
TICKET = "<IIHI"  # the body of ARM and RELEASE: stamp, boot, turn, watchdog in ms
WELCOME_FIELDS = "BBBIHI"  # version, state, flags, boot, turn, time; then the names
SAMPLE_FIELDS = "BBIHI"  # state, cause, time, applied, since; then the readings
CAN_RESET = 1
MAX_FRAME = 254
MAX_SENSORS, MAX_ACTUATORS, MAX_NAMES = 16, 8, 229
DEFAULT_WATCHDOG_MS, MAX_WATCHDOG_MS = 100, 600_000
TO_DEVICE, TO_HOST = "epochq-link/%s/device", "epochq-link/%s/host"
WRAP = 0xFFFFFFFF
MICROPYTHON = sys.implementation.name == "micropython"
WAIT_MS = 0 if MICROPYTHON else 1  # an ESP32 stretches any wait to its 10 ms tick, so a board never waits


def _table_crc32() -> "Callable[[bytes], int]":
    """For the ESP8266, which has none. It works in halves, as a board's whole 32-bit integers are slow."""
    highs, lows = [], []
    for entry in range(256):
        for _ in range(8):
            entry = entry >> 1 ^ (0xEDB88320 if entry & 1 else 0)
        highs.append(entry >> 16)
        lows.append(entry & 0xFFFF)

    def crc32(data: bytes) -> int:
        high = low = 0xFFFF
        for byte in data:
            index = (low ^ byte) & 0xFF
            high, low = high >> 8 ^ highs[index], ((high & 0xFF) << 8 | low >> 8) ^ lows[index]
        return (high << 16 | low) ^ WRAP

    return crc32


crc32 = getattr(binascii, "crc32", None) or _table_crc32()


def frame(message: bytes) -> bytes:
    """A message as it goes on the wire: with its CRC-32, COBS-encoded, between two zeros."""
    wire = bytearray(b"\0")
    for run in (message + struct.pack("<I", crc32(message))).split(b"\0"):
        wire.append(len(run) + 1)
        wire.extend(run)
    wire.append(0)
    return bytes(wire)


def newer(number: int, than: int) -> bool:
    """Compare sequence numbers, which wrap."""
    return 0 < (number - than) & 0xFFFF < 0x8000


class Decoder:
    """Finds the messages in a stream of bytes, in bounded memory."""

    def __init__(self) -> None:
        self.rejected = 0
        """Stretches between zeros that were no frame: damage, boot noise or debug prints."""
        self.noise = b""
        """The start of the last of them."""
        self.unfinished = b""

    def feed(self, data: bytes) -> "list[bytes]":
        pieces = (self.unfinished + data).split(b"\0")
        self.unfinished = pieces.pop()[: MAX_FRAME + 1]
        messages = []
        for piece in pieces:
            if not piece:
                continue
            size = len(piece)
            if HEADER_BYTES + 5 <= size <= MAX_FRAME:
                plain, at = bytearray(piece), piece[0]
                while at < size:
                    plain[at] = 0
                    at += piece[at]
                message = bytes(plain[1:-4])
                if at == size and crc32(message) == struct.unpack_from("<I", plain, size - 4)[0]:
                    messages.append(message)
                    continue
            self.rejected += 1
            self.noise = piece[:MAX_FRAME]
        return messages


def _microseconds() -> "Callable[[], int]":
    if not MICROPYTHON:
        return lambda: time.perf_counter_ns() // 1000
    board: Any = time
    latest = board.ticks_us(), 0  # one tuple, so that a timer cannot find it half changed

    def clock() -> int:  # a board's own counter wraps sooner than 32 bits
        nonlocal latest
        ticks, total = latest
        now = board.ticks_us()
        total = (total + board.ticks_diff(now, ticks)) & WRAP
        latest = now, total
        return int(total)

    return clock


class Device:
    """The protocol's rules, with no I/O: pass bytes to `receive`, and call `update` every few milliseconds.

    `read()` returns one number for each sensor. `drive(values)` gets one for each actuator. `safe()` turns
    everything off. `reset(seconds)` is called again and again with the time since the reset began, until it
    returns true; without it a person resets the rig. `emergency()` is true while the stop button is down.
    """

    def __init__(
        self,
        sensors: "Sequence[str]",
        actuators: "Sequence[str]",
        *,
        read: "Callable[[], Sequence[float]]",
        drive: "Callable[[Sequence[float]], object]",
        safe: "Callable[[], object]",
        reset: "Callable[[float], bool] | None" = None,
        emergency: "Callable[[], bool] | None" = None,
        clock: "Callable[[], int] | None" = None,
        boot: "int | None" = None,
    ) -> None:
        safe()
        self._names = (",".join(sensors) + ";" + ",".join(actuators)).encode()
        if not (0 < len(sensors) <= MAX_SENSORS and 0 < len(actuators) <= MAX_ACTUATORS):
            raise ValueError(f"a device has 1 to {MAX_SENSORS} sensors and 1 to {MAX_ACTUATORS} actuators")
        if len(self._names) > MAX_NAMES or any("," in n or ";" in n for n in list(sensors) + list(actuators)):
            raise ValueError(f"names hold no comma or semicolon, and take at most {MAX_NAMES} bytes in all")
        self.sensors, self.actuators, self.can_reset = sensors, actuators, reset is not None
        self.state, self.cause = SAFE, BOOTED
        self._read, self._drive, self._safe = read, drive, safe
        self._reset, self._emergency = reset, emergency
        self._clock = clock or _microseconds()
        self._boot = struct.unpack("<I", os.urandom(4))[0] if boot is None else boot
        self._sample_layout = HEADER + SAMPLE_FIELDS + "f" * len(sensors)
        self._command_layout = "<" + "f" * len(actuators)
        self._decoder = Decoder()
        self._turn = self._owner = self._newest = self._applied = self._since = 0
        self._fed = self.watchdog_us = self._reset_began = 0
        self._cut_off = False

    @property
    def armed(self) -> bool:
        return ARMED <= self.state <= RUNNING

    def disarm(self, cause: int = STOPPED) -> None:
        """Turn everything off. Only a new ARM allows motion again."""
        self._safe()  # first, so that the hang guard covers it
        if self.armed:
            self.state, self.cause = SAFE, cause
        self._applied = self._since = 0

    def update(self) -> None:
        """Check the stop button and the watchdog, and carry on with a reset."""
        now = self._guard()
        if self.state == RESETTING and self._reset and self._reset(((now - self._reset_began) & WRAP) / 1e6):
            self._safe()
            self.state = RUNNING

    def receive(self, data: bytes) -> bytes:
        """Take bytes from the host, and return the bytes to send back."""
        replies = b""
        for message in self._decoder.feed(data):
            replies += self._answer(message)
        return replies

    def cut_off_if_overdue(self) -> None:
        """For a timer or a thread. It leaves disarming to `update`: a slow `drive` may yet set outputs."""
        fed = self._fed
        if self.armed and (self._clock() - fed) & WRAP >= self.watchdog_us:
            self._cut_off = True
            self._safe()

    def _guard(self) -> int:
        now = self._clock() & WRAP
        if self._emergency and self._emergency():
            self._latch()
        elif self.armed and (self._cut_off or (now - self._fed) & WRAP >= self.watchdog_us):
            self.disarm(WATCHDOG)
        return now

    def _latch(self) -> None:
        if self.state != LATCHED:
            self.disarm()
            self.state, self.cause, self._turn = LATCHED, EMERGENCY, (self._turn + 1) & 0xFFFF

    def _answer(self, message: bytes) -> bytes:
        kind, host, number = struct.unpack_from(HEADER, message)
        body = len(message) - HEADER_BYTES
        now = self._guard()
        owner = self.armed and host == self._owner
        if kind == HELLO:
            fields = (VERSION, self._state_for(host), CAN_RESET if self._reset else 0, self._boot, self._turn)
            return frame(
                struct.pack(HEADER + WELCOME_FIELDS, WELCOME, host, number, *fields, now) + self._names
            )
        if kind == GONE:
            if owner:
                self.disarm(LINK_LOST)
            return b""
        if kind == ESTOP:
            self._latch()
            return self._sample(host, number)
        if not ARM <= kind <= RELEASE or body < (14 if kind in (ARM, RELEASE) else 4):
            return b""
        age = (now - struct.unpack_from("<I", message, HEADER_BYTES)[0]) & WRAP
        if owner:
            if not newer(number, self._newest):
                return b""
            self._newest = number
            if kind == STOP:
                self.disarm(STOPPED)
            elif age <= 2 * self.watchdog_us:
                self._fed = now
                if kind in (COMMAND, EXCHANGE):
                    reply = self._sample(host, number) if kind == EXCHANGE else b""
                    self._command(message, number)
                    return reply
                if kind == RESET and self.state == ARMED and self._reset:
                    self.state, self._reset_began = RESETTING, now
        elif (kind, self.state) in ((ARM, SAFE), (RELEASE, LATCHED)):
            _, boot, turn, watchdog_ms = struct.unpack_from(TICKET, message, HEADER_BYTES)
            watchdog_us = min(watchdog_ms or DEFAULT_WATCHDOG_MS, MAX_WATCHDOG_MS) * 1000
            pressed = self._emergency and self._emergency()
            if boot == self._boot and turn == self._turn and age <= 2 * watchdog_us and not pressed:
                self._owner, self._newest, self._fed, self.watchdog_us = host, number, now, watchdog_us
                self._cut_off, self._turn = False, (turn + 1) & 0xFFFF
                self.state = ARMED if kind == ARM else SAFE
        return b"" if kind == COMMAND else self._sample(host, number)

    def _command(self, message: bytes, number: int) -> None:
        now = self._guard()  # reading the sensors took time
        if self.state not in (ARMED, RUNNING):
            return
        if len(message) == HEADER_BYTES + 4 + 4 * len(self.actuators):
            values = struct.unpack_from(self._command_layout, message, HEADER_BYTES + 4)
            if all(map(math.isfinite, values)):
                self.state, self._applied, self._since = RUNNING, number, now
                self._drive(values)
                return
        self.disarm(BAD_COMMAND)

    def _state_for(self, host: int) -> int:
        return BUSY if self.armed and host != self._owner else self.state

    def _sample(self, host: int, number: int) -> bytes:
        readings = self._read()
        if len(readings) != len(self.sensors):
            raise ValueError(f"read() gave {len(readings)} numbers for {len(self.sensors)} sensors")
        fields = (self._state_for(host), self.cause, self._clock() & WRAP, self._applied, self._since)
        return frame(struct.pack(self._sample_layout, SAMPLE, host, number, *fields, *readings))


class _HangGuard:
    """Turns the outputs off when the serving loop stops calling `feed`.

    A timer, or on a computer a thread, calls `safe()`. A board's timer cannot run inside a blocking driver
    call, so the chip's watchdog restarts the board a little later. That cannot be stopped, so it starts only
    with the first ARM after a boot. While the device is safe it is slow, and the timer feeds it, even at
    the REPL.
    """

    _TICK_MS = 20
    _MAX_ARMED_MS = 8000  # an RP2040 allows little more
    _SAFE_MS = 86_400_000 if sys.platform == "esp32" else _MAX_ARMED_MS
    _timer: "Any" = None  # kept by the class, as it must outlive the serving loop

    def __init__(self, device: Device) -> None:
        self._device, self._timeout_ms = device, self._SAFE_MS
        self._watchdog: Any = None
        self._new_watchdog: Any = None
        try:
            from machine import WDT, Timer  # type: ignore[import-not-found]
        except ImportError:
            import _thread

            _thread.start_new_thread(self._tick_for_ever, ())
            return
        self._new_watchdog = WDT
        for number in (-1, 3, 1):  # a virtual timer, or else an ESP32's last
            try:
                _HangGuard._timer = timer = Timer(number)
                timer.init(mode=Timer.PERIODIC, period=self._TICK_MS, callback=self._tick)
                return
            except (ValueError, OSError):
                continue

    def feed(self) -> None:
        timeout_ms = self._SAFE_MS
        if self._device.armed:
            watchdog_ms = max(self._device.watchdog_us // 1000, DEFAULT_WATCHDOG_MS)
            timeout_ms = min(watchdog_ms + 2 * self._TICK_MS, self._MAX_ARMED_MS)
        if timeout_ms != self._timeout_ms and self._new_watchdog:
            self._timeout_ms = timeout_ms
            try:
                self._watchdog = self._new_watchdog(timeout=timeout_ms)
            except (ValueError, TypeError):  # an ESP8266's is fixed
                self._watchdog = self._new_watchdog()
        if self._watchdog:
            self._watchdog.feed()

    def _tick(self, _: object = None) -> None:
        if self._device.armed:
            self._device.cut_off_if_overdue()
        else:
            self.feed()

    def _tick_for_ever(self) -> None:
        while True:
            time.sleep(self._TICK_MS / 1000)
            self._tick()


def serve_serial(device: Device, port: "Any") -> None:
    """Serve for ever. `port` must not block: a `machine.UART`, or pyserial's `Serial(timeout=0)`."""
    hang_guard = _HangGuard(device)
    try:
        readable, writable = _poller(port, select.POLLIN), _poller(port, select.POLLOUT)
        while True:
            if readable.poll(WAIT_MS):
                replies = device.receive(port.read(256) or b"")
                if replies and writable.poll(0):  # never wait for a host that is not reading
                    port.write(replies)
            hang_guard.feed()
            device.update()
    finally:
        device.disarm(LINK_LOST)
        hang_guard.feed()


def serve_mqtt(
    device: Device,
    host: str,
    name: str,
    port: int = 1883,
    *,
    user: "str | None" = None,
    password: "str | None" = None,
    tls: "Any" = None,
    network: "Callable[[], object] | None" = None,
) -> None:
    """Serve for ever, connecting again after a loss. `tls` is an `ssl.SSLContext`.

    `network()` is called before each attempt, with the device safe, and may block to join Wi-Fi.
    """
    hang_guard, said = _HangGuard(device), ""
    while True:
        broker = _Mqtt()
        try:
            if network:
                network()
            broker.connect(host, port, name, user, password, tls)
            while True:
                for data in broker.messages():
                    replies = device.receive(data)
                    if replies:
                        broker.publish(replies)
                hang_guard.feed()
                device.update()
        except OSError as error:
            device.disarm(LINK_LOST)
            if str(error) != said:
                said = str(error)
                print("epochq: safe, and connecting again after this error:", said)
        finally:
            device.disarm(LINK_LOST)
            hang_guard.feed()
            broker.close()
        for _ in range(50):
            device.update()
            time.sleep(0.005)


def _poller(stream: "Any", events: int) -> "Any":
    poller = select.poll()
    poller.register(stream, events)
    return poller


def _text(words: str) -> bytes:
    return struct.pack(">H", len(words.encode())) + words.encode()


class _Mqtt:
    """Just enough MQTT 3.1.1. umqtt blocks, which would starve the watchdog, and it hides the retain flag."""

    _KEEPALIVE_S = 10

    def __init__(self) -> None:
        self._socket: Any = None
        self._incoming = self._outgoing = b""
        self._skip = 0
        self._clock = _microseconds()

    def connect(
        self, host: str, port: int, name: str, user: "str | None", password: "str | None", tls: "Any"
    ) -> None:
        import socket  # a board without a network has none

        family, _, _, _, address = socket.getaddrinfo(host, port, socket.AF_INET, socket.SOCK_STREAM)[0]
        self._socket = socket.socket(family, socket.SOCK_STREAM)
        self._socket.settimeout(5)
        self._socket.connect(address)
        try:  # noqa: SIM105 (MicroPython has no contextlib)
            self._socket.setsockopt(
                6, getattr(socket, "TCP_NODELAY", 1), 1
            )  # 64 on a Pico W; unnamed on unix
        except OSError:  # a port that lacks it is only slower
            pass
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        self._socket.setblocking(False)
        self._recv = self._socket.read if MICROPYTHON else self._socket.recv
        self._send = self._socket.write if MICROPYTHON else self._socket.send
        self._waiting = _poller(self._socket, select.POLLIN)
        self._topic = _text(TO_HOST % name)
        self._heard = self._pinged = self._clock()
        flags = 0x02 | (0x80 if user else 0) | (0x40 if password else 0)
        login = b"".join(_text(part) for part in ("epochq" + os.urandom(8).hex(), user, password) if part)
        self._packet(0x10, _text("MQTT") + struct.pack(">BBH", 4, flags, self._KEEPALIVE_S) + login)
        self._packet(0x82, b"\0\1" + _text(TO_DEVICE % name) + b"\0")

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def publish(self, data: bytes) -> None:
        if not self._outgoing:  # a late sample is worth nothing, so none is queued
            self._packet(0x30, self._topic + data)

    def messages(self) -> "list[bytes]":
        """What has arrived, after waiting a millisecond at most."""
        now = self._clock()
        if (now - self._heard) & WRAP > self._KEEPALIVE_S * 1_000_000:
            raise OSError("the broker does not answer")
        if (now - self._pinged) & WRAP > self._KEEPALIVE_S * 300_000:
            self._pinged = now
            self._packet(0xC0, b"")
        self._flush()
        data = self._try(self._recv, 1024)  # TLS may hold bytes that a poll does not show
        if data is None:
            self._waiting.poll(WAIT_MS)
            return []
        if not data:
            raise OSError("the broker closed the connection")
        skipped = min(self._skip, len(data))
        self._heard, self._skip = now, self._skip - skipped
        self._incoming += data[skipped:]
        return self._unpack()

    def _unpack(self) -> "list[bytes]":
        found: list[bytes] = []
        while True:
            data, size, start = self._incoming, 0, 1
            while start < min(len(data), 5):
                size |= (data[start] & 0x7F) << 7 * (start - 1)
                start += 1
                if data[start - 1] < 0x80:
                    break
            else:
                if start == 5:
                    raise OSError("that is no MQTT broker")
                return found
            if start + size > len(data):
                if size > 1024:
                    self._incoming, self._skip = b"", start + size - len(data)
                return found
            body, self._incoming = data[start : start + size], data[start + size :]
            if data[0] == 0x30 and size > 2:  # 0x31 is retained, and so old
                found.append(body[2 + (body[0] << 8 | body[1]) :])
            elif data[0] == 0x20 and body != b"\0\0":
                raise OSError("the broker refused the login")

    def _packet(self, kind: int, body: bytes) -> None:
        size = len(body)
        self._outgoing += bytes([kind, size] if size < 128 else [kind, size & 0x7F | 0x80, size >> 7]) + body
        self._flush()

    def _flush(self) -> None:
        if self._outgoing:
            self._outgoing = self._outgoing[self._try(self._send, self._outgoing) or 0 :]

    def _try(self, call: "Any", argument: "Any") -> "Any":
        """None if the call would block."""
        try:
            return call(argument)
        except OSError as error:
            if error.errno == errno.EAGAIN or type(error).__name__.startswith("SSLWant"):
                return None
            raise
