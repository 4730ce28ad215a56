import asyncio
import dataclasses
import os
import signal
import subprocess
import sys
import tomllib

import pytest
import serial

from epochq.catalog import rig_for
from epochq.commands.init import init
from epochq.config import load_config
from epochq.controller.errors import BadInput
from epochq.drivers import device, protocol
from epochq.drivers.conversation import Conversation
from epochq.drivers.links import make_link
from epochq.plants.continuous import NAMES
from epochq.plants.task import Task
from tests.arduino import Host, Uno, compile_sketch
from tests.broker import Broker
from tests.parts import require
from tests.stand import drive

OWN = {"sensors": ["int, class", "safe"], "actuators": ["left,right"]}


def task_of(plant):
    return rig_for(load_config(str(plant))).task


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_with_no_arguments_it_writes_a_cart_pole_here(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "epochq", "init"], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True
    )
    assert load_config(str(tmp_path / "rig.toml")).name == "cartpole"


@pytest.mark.parametrize("name", NAMES)
def test_a_built_in_plants_config_holds_its_whole_task(tmp_path, name):
    init(tmp_path / name)
    tables = tomllib.loads((tmp_path / name / "rig.toml").read_text())
    assert tables["plant"]["name"] == name
    written, original = Task(tables["task"]), task_of(name)
    assert written.table == original.table
    assert dataclasses.replace(written.spec, judge=original.spec.judge) == original.spec


def check_device(host, task):
    welcome = host.ask(device.HELLO)
    assert (welcome.sensors, welcome.actuators) == (("int", "class", "safe"), task.actuators)
    assert host.claim(device.ARM) == device.ARMED
    host.tell(device.COMMAND, protocol.values(task.action_values[1]))
    sample = host.ask(device.POLL)
    assert sample.state == device.RUNNING and task.start_problem(sample.readings) is None


def test_the_sketch_compiles_by_itself_and_runs(tmp_path):
    init(tmp_path, **OWN)
    with Uno(compile_sketch(tmp_path / "arduino/rig/rig.ino")) as uno, serial.Serial(uno.port) as port:
        check_device(Host(port.fileno()), task_of(tmp_path / "rig.toml"))


def test_the_python_firmware_runs(tmp_path):
    init(tmp_path, **OWN)
    ours, theirs = os.openpty()
    with serial.Serial(os.ttyname(theirs)) as port:  # which turns the echo off
        firmware = subprocess.Popen([sys.executable, tmp_path / "python/main.py", port.name])
        try:
            check_device(Host(ours), task_of(tmp_path / "rig.toml"))
        finally:
            firmware.kill()
            firmware.wait()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("number", "tls"), [(signal.SIGTERM, False), (signal.SIGHUP, True), (signal.SIGQUIT, False)]
)
def test_the_python_firmware_serves_mqtt_and_a_signal_turns_its_outputs_off(
    tmp_path, monkeypatch, number, tls
):
    init(tmp_path, sensors=["a"])
    with (tmp_path / "python/rig.py").open("a") as rig:
        rig.write("device = Device(SENSORS, ACTUATORS, read=read, drive=print, safe=lambda: print('off'))\n")

    async def drive_then_signal(url):
        await (conversation := Conversation(make_link(url), watchdog_s=60)).open()
        await conversation.arm()
        drive(conversation, [0.5])
        assert (await conversation.sample()).state == device.RUNNING
        firmware.send_signal(number)
        await conversation.close()
        return firmware.communicate(timeout=30)[0].split()

    with Broker(login=("user", "word"), tls=tls, certificates=tls) as broker:
        for key, value in broker.environment.items():
            monkeypatch.setenv(key, value)
        command = [sys.executable, tmp_path / "python/main.py", broker.url("rig")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as firmware:
            try:
                assert asyncio.run(drive_then_signal(broker.url("rig")))[-2:] == ["(0.5,)", "off"]
            finally:
                firmware.kill()


def test_the_python_rig_answers_under_micropython(tmp_path):
    init(tmp_path, **OWN)
    code = f"import rig; print(rig.device.receive({protocol.request(device.POLL, 7, 1, 0)!r}).hex())"
    reply = subprocess.check_output([require("micropython"), "-c", code], cwd=tmp_path / "python", text=True)
    [message] = device.Decoder().feed(bytes.fromhex(reply))
    assert protocol.read_sample(message, 1, 3).readings == (0, 0, 0)


def test_a_config_gets_firmware_to_match_and_is_left_alone(tmp_path):
    init(tmp_path / "first", sensors=["a"])
    init(tmp_path / "second", plant=str(tmp_path / "first/rig.toml"))
    assert '"a;motor"' in (tmp_path / "second/arduino/rig/rig.ino").read_text()
    assert not (tmp_path / "second/rig.toml").exists()


def test_one_file_in_the_way_means_that_nothing_is_written(tmp_path):
    (tmp_path / "python").mkdir()
    (tmp_path / "python/main.py").write_text("mine")
    with pytest.raises(BadInput, match=r"main\.py exists already"):
        init(tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_failure_half_way_leaves_no_files(tmp_path):
    (tmp_path / "python").write_text("mine")
    with pytest.raises(BadInput, match=r"cannot write .*python"):
        init(tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensors": ['a");evil("']}, "a name is a letter"),
        ({"sensors": ["a,a"]}, "--sensors: a name is repeated"),
        ({"sensors": [","]}, "1 to 16 sensors"),
        ({"sensors": [f"s{n}" for n in range(17)]}, "1 to 16 sensors"),
        ({"sensors": [f"{'s' * 30}{n}" for n in range(9)]}, "at most 229"),
        ({"actuators": ["a"]}, "give --sensors"),
        ({"plant": "maze"}, "cartpole, ballbeam, rover"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        init(tmp_path, **options)
    assert not contents(tmp_path)
