"""The Arduino library's rules, compiled for this machine with the sanitizers on."""

import json
import math
import random
import struct
import subprocess

import pytest

from epochq.commands.vectors import vectors
from epochq.controller.errors import BadInput, PlantFault
from epochq.drivers import device, protocol
from tests.arduino import LIBRARIES, SOURCES, run_tool
from tests.parts import ROOT

VECTORS = json.loads((ROOT / "drivers/vectors.json").read_text())
BOOT = VECTORS["device"]["boot"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = tmp_path_factory.mktemp("desktop") / "desktop"
    checks = ("-Wall", "-Wextra", "-Werror", "-fsanitize=undefined,bounds-strict", "-fno-sanitize-recover")
    run_tool(
        "g++", "-std=c++11", *checks, f"-I{LIBRARIES}/Epochq/src", SOURCES / "desktop.cpp", "-o", program
    )
    return program


@pytest.fixture(scope="module")
def converse(program):
    def converse(rows, names="x,v;u", boot=BOOT):
        """(time, button, bytes in) -> (state, output, bytes out), for each row."""
        script = "".join(f"{now} {button:d} {data.hex()}\n" for now, button, data in rows)
        lines = subprocess.check_output([program, names, str(boot)], input=script, text=True).splitlines()
        fields = [line.split(" ") for line in lines]
        return [(int(s), None if u == "nan" else [float(u)], bytes.fromhex(out)) for s, u, out in fields]

    return converse


def test_it_agrees_with_the_vectors(program, capsys):
    vectors([str(program), "x,v;u", str(BOOT)])
    assert f"all {len(VECTORS['conversation'])} rows" in capsys.readouterr().out


def test_the_vectors_command_names_the_first_row_that_a_device_gets_wrong(program, capsys):
    vectors()
    assert json.loads(capsys.readouterr().out) == VECTORS
    with pytest.raises(PlantFault, match=r"at 1 ms \(HELLO\): expected"):
        vectors([str(program), "x,v;u", "1"])
    with pytest.raises(PlantFault, match="got nothing"):
        vectors(["true"])
    with pytest.raises(BadInput, match="cannot run"):
        vectors([f"{program}-missing"])


class Twin:
    """The Python device, set up like the compiled one."""

    def __init__(self):
        self.now, self.button = 0, False
        self.device = device.Device(
            ["x", "v"],
            ["u"],
            read=lambda: (1.5, -2.0),
            drive=lambda values: setattr(self, "output", list(values)),
            safe=lambda: setattr(self, "output", None),
            reset=lambda seconds: seconds >= 0.01,
            emergency=lambda: self.button,
            clock=lambda: self.now,
            boot=BOOT,
        )

    def step(self, now, button, data):
        self.now, self.button = now, button
        self.device.update()
        reply = self.device.receive(data)
        return self.device.state, self.output, reply


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_python_device_on_a_random_conversation(converse, seed):
    rng, twin, rows, expected = random.Random(seed), Twin(), [], []
    now, number, turn = 2**32 - 3_000_000, 64_000, 0
    for _ in range(4000):
        now = (now + rng.choices([500, 4000, 100_000], [30, 30, 1])[0]) % 2**32
        number = (number + rng.choices([1, 0, -3, 32_768], [60, 1, 1, 1])[0]) % 65_536 or 1
        kind = rng.choices(range(12), [1, 20, 20, 10, 10, 20, 20, 2, 1, 1, 10, 1])[0]
        body = protocol.values(rng.choices([[0.5], [-1], [math.inf], [], [1, 1]], [30, 30, 1, 1, 1])[0])
        if kind in (device.ARM, device.RELEASE):
            body = struct.pack("<IHI", BOOT + (rng.random() < 0.1), turn, rng.choice([0, 20, 2**32 - 1]))
        stamp = (now - rng.choices([0, 200_000, 200_001, -1], [30, 1, 1, 1])[0]) % 2**32
        message = struct.pack("<BIHI", kind, rng.choices([7, 8], [9, 1])[0], number, stamp) + body
        data = bytearray(device.frame(message[: rng.choices([99, rng.randrange(20)], [20, 1])[0]]))
        if rng.random() < 0.05:
            data[rng.randrange(len(data))] = rng.randrange(256)
        rows.append((now, rng.random() < 0.005, rng.randbytes(rng.choices([0, 600], [20, 1])[0]) + data))
        expected.append(twin.step(*rows[-1]))
        for reply in device.Decoder().feed(expected[-1][2]):
            if reply[0] == device.WELCOME:
                turn = protocol.read_welcome(reply, number).turn
    assert {state for state, _, _ in expected} == set(range(5))
    assert converse(rows) == expected


def welcomes(converse, host=7, now=0, **options):
    [(_, _, reply)] = converse([(now, False, protocol.request(device.HELLO, host, 1, 0))], **options)
    return [protocol.read_welcome(message, 1) for message in device.Decoder().feed(reply)]


def test_the_longest_names_fit_and_unusable_ones_get_no_answer(converse):
    assert welcomes(converse, names="x" * 227 + ";u")[0].sensors == ("x" * 227,)
    for names in ("x" * 228 + ";u", "x,v", "x," * 16 + "v;u", "x;" + "u," * 8 + "w"):
        assert welcomes(converse, names=names) == []


def test_a_board_makes_its_own_boot_id_and_cannot_be_armed_before_it_has_one(converse):
    assert len({welcomes(converse, *hello, boot=0)[0].boot for hello in [(7, 0), (9, 0), (7, 4)]}) == 3
    arm = protocol.request(device.ARM, 7, 1, 0, bytes(10))
    assert converse([(0, False, arm)], boot=0)[0][0] == device.SAFE
