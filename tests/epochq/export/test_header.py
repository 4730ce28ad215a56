"""The C header, compiled for this machine and run on a simulated Uno."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

import epochq
from epochq.commands.export import export
from epochq.store.folder import RunFolder
from tests.arduino import run_tool
from tests.parts import ROOT, require
from tests.runs import Counter

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror", "-Os"]
PAPER = {"learner.name": "paper"}


def compiled(folder, source):
    export(folder / "run", folder / "policy.h")
    (folder / "use.c").write_text(f'#include "policy.h"\n#include "policy.h"\n{source}\n')
    run_tool("gcc", "-std=c99", *STRICT, "-shared", "-fPIC", "-o", folder / "use.so", folder / "use.c")
    return ctypes.CDLL(str(folder / "use.so"))


def awkward_readings(edges, count):
    """Floats on, just beside and far from the edges."""
    rng, columns = np.random.default_rng(0), []
    for axis in edges:
        on = np.array(axis, np.float32)
        beside = [np.nextafter(on, np.float32(way)) for way in (-np.inf, np.inf)]
        columns.append(rng.choice(np.concatenate([on, *beside, np.float32([0, -np.inf, np.inf])]), count))
    return np.stack(columns, axis=1)


def with_actions(run, make):
    folder = RunFolder(run)
    checkpoint = folder.checkpoint()
    checkpoint.policy.actions[:] = make(len(checkpoint.policy.actions))
    checkpoint.policy.values[:] = 1.0
    folder.save(checkpoint)
    return checkpoint.policy


def test_a_grids_header_agrees_with_the_policy(tmp_path):
    policy = epochq.train("maze", 20, out=tmp_path / "run").policy
    library = compiled(tmp_path, "int act(uint32_t state) { return policy_action(state); }")
    assert [library.act(state) for state in range(55)] == [*map(policy, range(54)), -1]


def test_a_continuous_tables_header_agrees_with_the_policy(tmp_path):
    policy = epochq.train("cartpole", 3, settings=PAPER, out=tmp_path / "run").policy
    library = compiled(
        tmp_path,
        "int act(const float *readings) { return policy_action(readings); }\n"
        "int value(int action) { return (int)policy_value(action, 0); }",
    )
    readings = awkward_readings(policy.edges, 3000)
    assert [library.act(row.ctypes) for row in readings] == [policy(row) for row in readings]
    assert library.act(np.float32([0, np.nan, 0, 0]).ctypes) == -1
    assert [library.value(action) for action in (-1, 0, 1, 2)] == [0, -1, 1, 0]


def test_a_table_commands_actuator_ranges(tmp_path):
    config = ROOT / "benchmarks/rigs/cart-encoders.toml"
    policy = epochq.train(str(config), 5, settings=PAPER, out=tmp_path / "run").policy
    library = compiled(
        tmp_path,
        "int act(const float *in, float *out) { policy_reset(); return policy_command(in, 0, out); }",
    )
    motor = np.ones(1, np.float32)
    for row in awkward_readings(policy.edges, 300):
        assert (library.act(row.ctypes, motor.ctypes), *motor) == (0, *policy(row))
    motor[0] = 1
    assert (library.act(np.float32([0, np.nan]).ctypes, motor.ctypes), *motor) == (-1, 0)


@pytest.mark.parametrize(("actions", "kinds"), [(1, 1), (3, 2), (9, 12), (200, 300), (300, 5000)])
def test_every_packing(tmp_path, actions, kinds):
    plant, rng = Counter(), np.random.default_rng(actions)
    plant.spec = epochq.Spec(states=4001 if actions > 200 else 20_001, actions=actions, max_steps=50)
    epochq.train(plant, 1, settings={"learner.name": "q"}, out=tmp_path / "run")
    blocks = rng.integers(actions, size=(kinds, 8))
    policy = with_actions(tmp_path / "run", lambda n: blocks[rng.integers(kinds, size=n)].ravel()[:n])
    library = compiled(tmp_path, "int act(uint32_t state) { return policy_action(state); }")
    assert [library.act(state) for state in range(len(policy.actions))] == policy.actions.tolist()


def test_names_cannot_become_code(tmp_path):
    plant = Counter()
    plant.label = "*/ #error label \\\n??/"
    plant.spec = epochq.Spec(states=8, actions=2, max_steps=9, action_names=("*/ oops /*", "é$name"))
    epochq.train(plant, 5, out=tmp_path / "run")
    export(tmp_path / "run", tmp_path / "2nd try.h")
    (tmp_path / "use.cpp").write_text(
        '#include "2nd try.h"\nint main() { return policy_2nd_try_action(0); }\n'
    )
    run_tool("g++", *STRICT, "-fsyntax-only", tmp_path / "use.cpp")


UNO = """
#include <avr/io.h>
#include <avr/sleep.h>
#include <avr/interrupt.h>
#include "policy.h"
static const uint32_t cases[] PROGMEM = {%s};
static void say(uint8_t letter) { while (!(UCSR0A & _BV(UDRE0))) {} UDR0 = letter; }
int main(void) {
    union { uint32_t bits[4]; float readings[4]; } row;
    UCSR0B = _BV(TXEN0);
    for (unsigned i = 0; i < sizeof cases / 4; i++) {
        row.bits[i %% 4] = pgm_read_dword(cases + i);
        if (i %% 4 == 3) say(policy_value(policy_action(row.readings), 0) > 0 ? 'R' : 'L');
    }
    say('\\n');
    cli();
    sleep_mode();
}
"""


def test_a_table_past_65536_states_runs_from_an_unos_flash(tmp_path):
    bins = {f"task.sensors.{name}.bins": 19 for name in ("position", "velocity", "angle", "spin")}
    epochq.train("cartpole", 1, settings=PAPER | bins, out=tmp_path / "run")
    policy = with_actions(tmp_path / "run", lambda n: np.random.default_rng(0).integers(2, size=n))
    export(tmp_path / "run", tmp_path / "policy.h")
    readings, elf = awkward_readings(policy.edges, 200), tmp_path / "uno.elf"
    (tmp_path / "uno.c").write_text(UNO % ",".join(map(hex, readings.view(np.uint32).flat)))
    run_tool("avr-gcc", "-mmcu=atmega328p", "-std=gnu99", *STRICT, "-o", elf, tmp_path / "uno.c")
    _, data, bss = run_tool("avr-size", elf).stdout.splitlines()[1].split()[:3]
    assert (data, bss) == ("0", "0")
    simulator = [require("simavr"), "-m", "atmega328p", "-f", "16000000", elf]
    said = subprocess.check_output(simulator, stderr=subprocess.STDOUT, text=True, timeout=60)
    assert "".join(re.findall("[LR]{10,}", said)) == "".join("LR"[policy(row)] for row in readings)
