"""A policy in control with no episodes: how it starts, goes on after a fault, and ends."""

import asyncio
import contextlib
import gc
import json
import math
import signal
import subprocess
import sys
import weakref

import pytest

import epochq
from epochq.commands.operate import operate
from epochq.controller.ticks import LAST_STEP
from epochq.drivers.device import LINK_LOST, STOP
from tests import cli
from tests.runs import contents
from tests.stand import PATIENT_S, Stand, in_event_loop, link_url, until
from tests.watching import eventually

RIG = """
[plant]
physics = "bath.py:Bath"

[task]
actuators = ["motor"]
actions = { off = 0, on = 1 }
reward = "stay"
target = { level = [4, 6] }
start = { level = [0, 1] }
sensors = { level = { limits = [-1, 9], bins = 10 } }
rate_hz = 100
max_steps = 100

[learner]
name = "q"
"""
BATH = """
class Bath:
    def __init__(self, leak=10.0, spring=0.0):
        self.leak, self.spring = leak, spring
    def reset(self, rng):
        self.level = 0.5
    def advance(self, actuators, dt):
        self.level += dt * (80 * actuators["motor"] + self.spring - self.leak * self.level)
    def read(self):
        return {"level": self.level}
"""


@pytest.fixture(scope="module")
def bath(tmp_path_factory):
    """Its config, and the run that learned it."""
    folder = tmp_path_factory.mktemp("bath")
    (folder / "bath.toml").write_text(RIG)
    (folder / "bath.py").write_text(BATH)
    epochq.train(folder / "bath.toml", 100, out=folder / "learned")
    return folder / "bath.toml", folder / "learned"


def test_it_outlasts_the_episodes_of_its_task_and_leaves_the_learned_run_alone(
    bath, tmp_path, monkeypatch, capsys
):
    rig, learned = bath
    before = contents(learned)
    monkeypatch.chdir(tmp_path)
    operate(str(rig), learned, seconds=60, as_json=True)
    report = json.loads(capsys.readouterr().out)
    [stretch] = report["episodes"]
    assert stretch["steps"] == 6000 and stretch["reward"] > 5000
    assert epochq.open_run(tmp_path / report["out"]).ticks()["step"].tolist() == list(range(6001))
    assert contents(learned) == before


def test_a_limit_ends_it_with_status_1(bath, tmp_path):
    rig, learned = bath
    done = cli.epochq("operate", rig, "--from", learned, "--set", "plant.spring=200", cwd=tmp_path)
    assert done.returncode == 1 and "the operation failed: level is 9." in done.stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"seconds": 0}, "--seconds"),
        ({"seconds": math.nan}, "--seconds"),
        ({"setpoints": {"level": 5}}, "no setpoint 'level'; the task has none"),
        ({"settings": {"task.target.level": [1, 2]}}, "operate would follow the task that"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(bath, tmp_path, options, said):
    with pytest.raises(epochq.BadInput, match=said):
        epochq.Operation(*bath, out=tmp_path / "log", **options)
    assert not (tmp_path / "log").exists()


def test_its_log_cannot_be_the_learned_run_and_a_grid_cannot_be_operated(bath, tmp_path):
    with pytest.raises(epochq.BadInput, match="already holds a run; choose another"):
        epochq.operate(*bath, out=bath[1])
    epochq.train("maze", 3, out=tmp_path / "maze", settings={"learner.name": "q"})
    with pytest.raises(epochq.BadInput, match="only a continuous plant"):
        epochq.operate("maze", tmp_path / "maze")


def test_the_log_stays_under_its_cap_and_its_step_wraps(bath, tmp_path, monkeypatch):
    assert epochq.open_run(bath[1]).ticks().dtype["step"].type(LAST_STEP) == LAST_STEP
    monkeypatch.setattr("epochq.controller.ticker.LAST_STEP", 0xFFF)
    result = epochq.operate(*bath, seconds=500, out=tmp_path / "log", settings={"log.max_mb": 0.1})
    assert result.episodes[0].steps == 50_000
    assert 50_000 < sum(file.stat().st_size for file in (tmp_path / "log/ticks").iterdir()) <= 100_000
    assert epochq.open_run(tmp_path / "log").ticks()["step"][-1] == 50_000 & 0xFFF


def test_a_block_runs_it_in_a_thread_and_garbage_is_still_collected(bath):
    class Cycle:
        def __init__(self):
            self.itself = self

    with epochq.Operation(*bath) as operation:
        eventually(lambda: 4 < operation.readings["level"] < 6)
        garbage = weakref.ref(Cycle())
        eventually(lambda: [Cycle() for _ in range(10_000)] and not garbage())
    assert operation.ended and operation.result().episodes[-1].outcome == "truncated"
    assert gc.isenabled() and not gc.get_freeze_count()
    with pytest.raises(epochq.BadInput, match="runs once"):
        operation.run()


def test_a_failure_in_the_thread_is_raised_by_the_block(bath):
    failing = epochq.Operation(*bath, settings={"plant.spring": 200})
    with pytest.raises(epochq.PlantFault, match="level is 9"), failing:
        eventually(lambda: failing.ended)


def test_sigterm_ends_a_block_once_the_plant_is_stopped(bath):
    program = (
        "import epochq, sys, time\n"
        "try:\n"
        "    with epochq.Operation(*sys.argv[1:]) as operation:\n"
        "        print(flush=True)\n"
        "        time.sleep(200)\n"
        "finally:\n"
        "    print(operation.ended)"
    )
    with subprocess.Popen([sys.executable, "-c", program, *bath], stdout=subprocess.PIPE, text=True) as child:
        child.stdout.readline()
        child.terminate()
        assert child.stdout.read() == "True\n" and child.wait() == 128 + signal.SIGTERM


@contextlib.asynccontextmanager
async def operating(bath, stand, settings=None, **options):
    """Yields the operation and its task, once it drives."""
    settings = {"link.watchdog_s": PATIENT_S, "link.reconnect_s": 30} | (settings or {})
    operation = epochq.Operation(*bath, link=stand.url, settings=settings, **options)
    task = asyncio.create_task(operation.run_async())
    try:
        await until(lambda: stand.driven or task.done())
        yield operation, task
    finally:
        operation.stop()
        await asyncio.wait([task])
    assert stand.motor is None


async def drives_on(stand):
    driven = len(stand.driven)
    await until(lambda: len(stand.driven) > driven + 15)


@pytest.fixture
def stand(tmp_path):
    stand = Stand(f"serial:{tmp_path}/port")
    stand.level = 7.0  # far from task.start
    return stand


@pytest.mark.parametrize("kind", ["serial", "mqtt"])
@in_event_loop
async def test_it_takes_a_rig_as_it_stands_and_goes_on_when_the_link_is_back(bath, tmp_path, kind):
    with link_url(kind, tmp_path) as (url, _):
        stand = Stand(url)
        stand.level = 7.0
        await stand.__aenter__()
        async with operating(bath, stand, {"link.watchdog_s": 1}) as (operation, task):
            await drives_on(stand)
            await stand.__aexit__()
            stand.level = 2.0
            await until(lambda: operation.result().episodes)
            await stand.__aenter__()
            await drives_on(stand)
            assert operation.readings == {"level": 2.0} and stand.motor == 1
        await stand.__aexit__()
    outcomes = [stretch.outcome for stretch in task.result().episodes]
    assert outcomes[0] == "fault" and outcomes[-1] == "truncated" and stand.resets == 0


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"level": 9.5}, "cannot go on after the fault: level is 9.5"),
        ({"level": math.nan}, "cannot go on after the fault: level is nan"),
        ({"button": True}, "emergency stop is latched"),
    ],
)
@in_event_loop
async def test_it_does_not_go_on_from_an_unsafe_state(bath, stand, change, said):
    async with stand, operating(bath, stand) as (_, task):
        stand.device.disarm(LINK_LOST)
        vars(stand).update(change)
        driven = len(stand.driven)
        with pytest.raises(epochq.PlantFault, match=said):
            await task
    assert len(stand.driven) == driven and stand.resets == 0


@in_event_loop
async def test_a_stop_just_after_a_limit_does_not_hide_it(bath, stand):
    async with stand, operating(bath, stand) as (operation, task):
        lost, stand.level = stand.lose(STOP), 9.5
        await until(lambda: lost)
        del stand.device._answer
        operation.stop()
        with pytest.raises(epochq.PlantFault, match="level is 9"):
            await task


@in_event_loop
async def test_a_balance_is_reset_at_the_start_but_never_after_a_fault(bath, stand, tmp_path):
    survive = {"task.reward": "survive", "plant.spring": 20}
    epochq.train(bath[0], 20, out=tmp_path / "balance", settings=survive)

    async def reset_works():
        await until(lambda: stand.motor)
        stand.level, stand.reset_s = 0.5, 0

    stand.reset_s, resetting = math.inf, asyncio.create_task(reset_works())
    async with stand, operating((bath[0], tmp_path / "balance"), stand, survive) as (_, task):
        await resetting
        stand.device.disarm(LINK_LOST)
        await drives_on(stand)
        stand.device.disarm(LINK_LOST)
        stand.level = 7.0
        with pytest.raises(epochq.PlantFault, match="cannot go on after the fault: level is 7"):
            await task
    assert stand.resets == 1


@in_event_loop
async def test_a_restarted_board_that_reads_zero_is_homed_first(bath, stand):
    async with stand, operating(bath, stand):
        stand.reboot()
        await drives_on(stand)
        assert stand.resets == 0
        stand.reboot()
        stand.level = 0.0
        await drives_on(stand)
        assert stand.resets == 1


@in_event_loop
async def test_one_that_cannot_home_itself_ends_the_operation(bath, tmp_path):
    stand = Stand(f"serial:{tmp_path}/port", reset_s=None)
    stand.level = 7.0
    async with stand, operating(bath, stand) as (_, task):
        stand.reboot()
        stand.level = 0.0
        with pytest.raises(epochq.PlantFault, match="level reads exactly 0"):
            await task


@in_event_loop
async def test_a_rig_that_is_never_reset_may_read_zero(bath, stand):
    async with stand, operating(bath, stand, {"link.reset": "none"}):
        stand.reboot()
        stand.level = 0.0
        await drives_on(stand)
    assert stand.resets == 0


@in_event_loop
async def test_another_device_in_its_place_is_a_fault_and_not_bad_input(bath, stand):
    async with stand, operating(bath, stand) as (_, task):
        stand.sensors = ("angle", "echo", "clock")
        stand.reboot()
        with pytest.raises(epochq.PlantFault, match="do not match"):
            await task


@in_event_loop
async def test_it_gives_up_on_a_device_that_fails_whenever_it_is_driven(bath, stand):
    stand._drive = lambda values: (stand.driven.append(values), stand.reboot())
    stand.reboot()
    async with stand, operating(bath, stand) as (_, task):
        with pytest.raises(epochq.PlantFault, match="5 faults in a row"):
            await task


@in_event_loop
async def test_real_seconds_end_it_and_a_link_that_is_down_by_then_is_a_failure(bath, stand):
    async with stand, operating(bath, stand, seconds=0.3) as (_, task):
        assert (await task).episodes[-1].outcome == "truncated"
    stand.driven.clear()
    await stand.__aenter__()
    async with operating(bath, stand, seconds=1) as (_, task):
        await stand.__aexit__()
        with pytest.raises(epochq.PlantFault):
            await task
