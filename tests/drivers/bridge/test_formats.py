import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epochq.drivers.bridge.formats import LONGEST_LINE, JsonMessage, LineSplitter, Template
from epochq.drivers.bridge.orders import Signal


@pytest.mark.parametrize(
    ("text", "line", "numbers"),
    [
        ("rpm: {speed}", "rpm:   -61.5 ", [-61.5]),
        ("{a},{b}", "1e2, .5", [100, 0.5]),
        ("{a} {b}", "1\t-2", [1, -2]),
        ("{}; T={t} °C (.*)", "OK; T=20 °C (.*)", [20]),
        ('{{"x": {x}}}', '{"x":3}', [3]),
        ("{a} {b}", "12", None),
        ("{a},{b}", "1.5,21.6,2", None),
        ("rpm: {speed}", "rpm: 6rpm: 61", None),
        ("T={t} (.*)", "T=20 (x)", None),
        *(("{a}", word, None) for word in ("nan", "inf", "ovf", "1e39", "1_0", "0x10", "١")),
    ],
)
def test_a_line_is_read_whole_or_not_at_all(text, line, numbers):
    assert Template(text).parse(line.encode()) == numbers


@pytest.mark.parametrize(
    ("text", "value", "line"),
    [
        ("P{u:.0f}", 127.6, "P128"),
        ("P{u:.0f}", -0.2, "P0"),
        ("{u:+04d}", 7.4, "+007"),
        ("{u}", 0.10000000149, "0.1"),
        ("{u}", 0.00001, "0.00001"),
        ("{u}", 1500.0, "1500"),
        ("{u}", -0.0, "0"),
    ],
)
def test_a_number_is_written_as_a_sketch_can_read_it(text, value, line):
    assert Template(text).fill({"u": value}) == line.encode()


@pytest.mark.parametrize(
    "text", ["{u.__class__}", "{u[0]}", "{u!r}", "{u:{u}}", "{u:999999999d}", "{0}", "{u"]
)
def test_a_template_evaluates_nothing(text):
    with pytest.raises(ValueError):
        Template(text)


@given(st.binary(max_size=3000), st.integers(1, 200))
def test_a_line_survives_any_noise_before_it_and_any_chunking(noise, chunk):
    stream, splitter, lines = noise + b"\nrpm: 5\r\n", LineSplitter(), []
    for at in range(0, len(stream), chunk):
        lines += splitter.feed(stream[at : at + chunk])
        assert len(splitter.unfinished) <= LONGEST_LINE + 1
    assert lines[-1] == b"rpm: 5"


def test_json_keys_reach_into_tables_and_arrays():
    signals = [Signal("left", key=("wheels", "0"), decimals=0), Signal("right", key=("wheels", "1"))]
    form = JsonMessage(signals, {"op": "go"})
    written = form.fill({"left": 127.6, "right": 0.5})
    assert written == b'{"op":"go","wheels":[128,0.5]}' and form.parse(written) == [128, 0.5]
    assert form.parse(b'{"wheels": ["1.5", 2]}') == [1.5, 2]
    padded = json.dumps({"wheels": [1, 2], "pad": "x" * 20_000})
    for bad in ("[1]", "[1, null]", "[1, true]", "[1, NaN]", '"12"', f"[1, {10**400}]", "[" * 9000):
        assert form.parse(f'{{"wheels": {bad}}}'.encode()) is None
    assert form.parse(padded.encode()) is None and form.parse(b"\xff") is None
    bare = JsonMessage([Signal("x")], {})
    assert (bare.parse(b" 2.5\n"), bare.parse(b"on"), bare.fill({"x": 3.0})) == ([2.5], None, b"3")
