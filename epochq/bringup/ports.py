"""This machine's serial ports, and what may be wrong with each. None is opened: that would reboot a board."""

import os
from dataclasses import dataclass
from pathlib import Path

from serial.tools import list_ports

_USB_SERIAL = Path("/sys/bus/usb-serial/devices")


@dataclass(frozen=True)
class Port:
    link: str
    description: str
    notes: list[str]


def ports() -> list[Port]:
    """USB ports first, as a board is most likely there."""
    found = sorted(list_ports.comports(), key=lambda port: (port.vid is None, port.device))
    return [Port(f"serial:{port.device}", port.description, _notes(port.device)) for port in found]


def latency_note(path: str) -> str | None:
    """Only Linux shows an FTDI adapter's timer. Elsewhere there is no such file, and no note."""
    timer = _USB_SERIAL / Path(path).resolve().name / "latency_timer"
    try:
        held_ms = int(timer.read_text())
    except OSError:
        return None
    if held_ms <= 1:
        return None
    return f"this FTDI adapter holds bytes for {held_ms} ms; fix: echo 1 | sudo tee {timer}"


def _notes(path: str) -> list[str]:
    notes = []
    if os.name == "posix" and not os.access(path, os.R_OK | os.W_OK):
        notes.append("no permission; join its group (`sudo usermod -aG dialout $USER`) and log in again")
    if slow := latency_note(path):
        notes.append(slow)
    return notes
