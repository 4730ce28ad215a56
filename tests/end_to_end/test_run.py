import json
import signal
import subprocess
import sys

import pytest

from tests.cli import COMMAND, epochq

MOTOR = """
import time, epochq

class Motor(epochq.Simulation):
    spec = epochq.Spec(states=2, actions=2, max_steps=10**9)

    def __init__(self, block=False, reward=0.0):
        self.block, self.reward, self.said = block, reward, False

    def start(self):
        return 0

    def step(self, action):
        if not self.said:
            self.said = print("running", flush=True) or True
        if self.block:
            time.sleep(100)
        return epochq.Step(action, self.reward)

    async def stop(self):
        print("stopped", flush=True)
"""


def test_the_summary_draws_the_route(tmp_path):
    done = epochq("run", "maze", cwd=tmp_path)
    assert done.returncode == 0
    assert "learned route: 14 steps" in done.stdout
    assert sum(done.stdout.count(f" {arrow}") for arrow in "^>v<") == 13
    assert "episode 50/50" in done.stderr
    assert "\x1b" not in done.stderr


def test_json_has_the_fixed_fields(tmp_path):
    done = epochq(
        "run",
        "maze",
        "--episodes=2",
        "--realtime",
        "--set",
        "loop.rate_hz=1000",
        "--set",
        "loop.max_steps=30",
        "--json",
        cwd=tmp_path,
    )
    result = json.loads(done.stdout)
    assert [list(episode) for episode in result["episodes"]] == [
        ["steps", "reward", "outcome", "sweep_s"]
    ] * 2
    assert result["timing"]["clock"] == "real"
    assert set(result["timing"]["phase_us"]) == {"observe", "learn", "apply", "record"}


@pytest.mark.parametrize(
    "arguments, status",
    [(["maze", "--set", "learner.gamma=2"], 2), (["m.py:Motor", "--set", "plant.reward=nan"], 1)],
)
def test_an_error_is_one_line_and_a_status(tmp_path, arguments, status):
    (tmp_path / "m.py").write_text(MOTOR)
    done = epochq("run", *arguments, cwd=tmp_path)
    assert done.returncode == status
    assert done.stderr.splitlines()[-1].startswith("epochq: ")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "number, command",
    [
        (signal.SIGINT, [*COMMAND, "run", "m.py:Motor"]),
        (signal.SIGTERM, [*COMMAND, "run", "m.py:Motor", "--realtime"]),
        (signal.SIGHUP, [*COMMAND, "run", "m.py:Motor", "--realtime", "--set", "plant.block=true"]),
        (signal.SIGTERM, [sys.executable, "-c", "import epochq; epochq.train('m.py:Motor')"]),
    ],
)
def test_a_signal_stops_the_plant(tmp_path, number, command):
    (tmp_path / "m.py").write_text(MOTOR)
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert run.stdout.readline() == "running\n"
        run.send_signal(number)
        stdout, stderr = run.communicate()
    assert stdout.startswith("stopped\n")
    assert run.returncode == 128 + number
    assert "Traceback" not in stderr


def test_help_loads_nothing_heavy(tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "epochq", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "pydantic", "paho", "asyncio"}


def test_a_learners_diagnosis_is_shown(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from epochq.controller.baselines.one_step import QLearner\n"
        "class Stuck(QLearner):\n    def diagnosis(self): return 'the motor has no effect'\n"
    )
    arguments = ["run", "maze", "--episodes=1", "--set", "learner.name=mine.py:Stuck"]
    assert "\nthe motor has no effect\n" in epochq(*arguments, cwd=tmp_path).stdout
    assert (
        json.loads(epochq(*arguments, "--json", cwd=tmp_path).stdout)["diagnosis"]
        == "the motor has no effect"
    )
