"""`epochq emulate`, `run --link` and `estop` as separate processes."""

import asyncio
import json
import signal
import subprocess

import pytest

from epochq.drivers import device
from epochq.drivers.conversation import Conversation
from epochq.drivers.links import make_link
from tests.processes import emulator, epochq, next_event
from tests.stand import PATIENT_S, drive, link_url

QUICK = ("--set", "plant.reset_s=0.02")


def host(url, folder, *arguments, **options):
    common = ("--link", url, "--out", folder / "run", "--set", "learner.name=q", "--json")
    return epochq("run", "cartpole", *common, *arguments, **options)


def talk(url, say):
    async def go():
        async with Conversation(make_link(url), PATIENT_S) as conversation:
            return await say(conversation)

    return asyncio.run(go())


def finish(*arguments):
    with epochq(*arguments, stderr=subprocess.PIPE) as process:
        out, errors = process.communicate(timeout=60)
        return process.returncode, out + errors


@pytest.mark.parametrize("kind", ["serial", "mqtt"])
def test_a_run_over_a_poor_link(kind, tmp_path):
    poor = ("--latency-ms", 1, "--jitter-ms", 1, "--loss", 0.02, "--corrupt", 0.02)
    with link_url(kind, tmp_path) as (url, _), emulator(url, *QUICK, *poor) as rig:
        with host(url, tmp_path, "--episodes", 2, "--set", f"link.watchdog_s={PATIENT_S}") as run:
            report = json.load(run.stdout)
        assert [episode["outcome"] for episode in report["episodes"]] == ["terminated"] * 2
        assert [next_event(rig) for _ in range(4)] == ["armed", "safe"] * 2
    assert not (tmp_path / "port").is_symlink()


@pytest.mark.parametrize(
    ("kind", "ending", "cause"),
    [
        ("serial", signal.SIGINT, device.STOPPED),
        ("mqtt", signal.SIGTERM, device.STOPPED),
        ("mqtt", signal.SIGKILL, device.LINK_LOST),
        ("serial", signal.SIGKILL, device.WATCHDOG),
        ("mqtt", signal.SIGSTOP, device.WATCHDOG),
    ],
)
def test_however_the_host_ends_the_device_is_safe(kind, ending, cause, tmp_path):
    watchdog = f"link.watchdog_s={0.5 if cause == device.WATCHDOG else 600}"
    # The device's own reset never ends, so nothing but the signal can make it safe.
    with link_url(kind, tmp_path) as (url, _), emulator(url, "--set", "plant.reset_s=3600") as rig:
        with host(url, tmp_path, "--set", watchdog) as run:
            assert next_event(rig) == "armed"
            run.send_signal(ending)
            assert next_event(rig) == "safe"
            if cause == device.STOPPED:
                assert run.wait(30) == 128 + ending
            run.kill()
        assert talk(url, Conversation.sample).cause == cause


def test_the_physics_runs_on_its_own_clock_and_the_emergency_stop_latches(tmp_path):
    async def watch(conversation):
        await conversation.arm()
        first = await conversation.sample()
        drive(conversation, [1.0])
        await asyncio.sleep(0.1)
        return first.readings, (await conversation.sample()).readings

    url = f"serial:{tmp_path}/port"
    with emulator(url):
        before, after = talk(url, watch)
        assert after[1] - before[1] > 0.5  # one command of 10 N has pushed for a tenth of a second
        assert finish("estop", "--link", url) == (0, "latched\n")
        assert talk(url, Conversation.sample).state == device.LATCHED
        assert finish("estop", "--link", url, "--release") == (0, "released\n")
        assert talk(url, Conversation.sample).state == device.SAFE


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("emulate", "cartpole"), "--link"),
        (("emulate", "cartpole", "--link", "serial:x", "--loss", "5"), "--loss"),
        (("emulate", "cartpole", "--link", "serial:/no/such/folder/port"), "cannot put a pty"),
    ],
)
def test_bad_input_gets_one_line(arguments, words):
    status, text = finish(*arguments)
    assert (status, text.count("\n")) == (2, 1) and words in text
