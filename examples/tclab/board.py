"""A stand-in TCLab on a pty. It takes the commands of the kit's firmware, and has no watchdog.

python board.py PATH [SPEED]    links PATH to the pty; time passes SPEED times as fast
"""

import os
import random
import sys
import time
import tty
from pathlib import Path

ROOM = 21.0
ADC_STEP = 0.3223  # °C


class Kit:
    """Two heaters that warm each other, each with a slow sensor. The constants are the tclab package's."""

    def __init__(self, speed):
        self.speed, self.then = speed, time.monotonic()
        self.settings = {"Q1": 0.0, "Q2": 0.0, "P1": 200.0, "P2": 100.0, "LED": 100.0}
        self.heaters, self.sensors = [ROOM, ROOM], [ROOM, ROOM]

    def answer(self, line):
        self.catch_up()
        command, _, argument = line.strip().upper().partition(" ")
        if command in self.settings:
            most = 255 if command.startswith("P") else 100
            self.settings[command] = min(max(float(argument or 0), 0), most)
        numbers = {name: [value] for name, value in self.settings.items()}
        numbers |= {
            "R1": numbers["Q1"],
            "R2": numbers["Q2"],
            "T1": [self.measure(0)],
            "T2": [self.measure(1)],
        }
        numbers["SCAN"] = numbers["T1"] + numbers["T2"] + numbers["Q1"] + numbers["Q2"]
        if command in numbers:
            return [f"{number:.2f}" for number in numbers[command]]
        if command == "VER":
            return ["TCLab Firmware stand-in"]
        self.settings |= {"Q1": 0.0, "Q2": 0.0}  # as for any command that it does not know
        return [{"A": "Start", "X": "Stop"}.get(command, command)]

    def measure(self, which):
        return random.gauss(self.sensors[which], 0.043) // ADC_STEP * ADC_STEP

    def catch_up(self):
        now = time.monotonic()
        left, self.then = min((now - self.then) * self.speed, 2000), now
        while left > 0:
            dt = min(left, 0.5)
            for which, (heater, other) in enumerate([self.heaters[:], self.heaters[::-1]]):
                power = self.settings[f"P{which + 1}"] * self.settings[f"Q{which + 1}"] / 5720
                self.heaters[which] += dt * (power + (ROOM - heater) / 20 + (other - heater) / 100)
                self.sensors[which] += dt * (heater - self.sensors[which]) / 140
            left -= dt


def serve(path, speed=1):
    board, host = os.openpty()
    tty.setraw(host)
    if Path(path).is_symlink():
        Path(path).unlink()
    Path(path).symlink_to(os.ttyname(host))
    print("ready on", f"serial:{path}", flush=True)
    kit = Kit(float(speed))
    with os.fdopen(board, errors="replace") as lines:
        for line in filter(str.strip, lines):
            os.write(board, "".join(f"{reply}\r\n" for reply in kit.answer(line)).encode())


if __name__ == "__main__":
    serve(*sys.argv[1:])
