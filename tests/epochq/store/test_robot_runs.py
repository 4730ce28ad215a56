"""From a simulation to a robot behind a broker, and on after a break."""

import subprocess

import pytest

import epochq
from tests.broker import Broker
from tests.cli import COMMAND
from tests.runs import contents


def test_a_robot_starts_from_a_simulation_and_resumes(tmp_path, monkeypatch):
    simulated, out = tmp_path / "simulated", tmp_path / "robot"
    epochq.train("cartpole", 3, settings={"learner.name": "paper"}, out=simulated)
    with Broker(login=("rig", "hunter2")) as broker:
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        link = broker.url("cart")
        emulate = [*COMMAND, "emulate", "cartpole", "--link", link, "--json", "--set", "plant.reset_s=0"]
        with subprocess.Popen(emulate, stdout=subprocess.PIPE) as device:
            try:
                assert b"ready" in device.stdout.readline()
                settings = {"link.watchdog_s": 2, "loop.max_steps": 4, "telemetry.url": broker.url("watch")}
                epochq.train("cartpole", 1, link=link, settings=settings, start_from=simulated, out=out)
                with pytest.raises(epochq.BadInput, match="give its --link again"):
                    epochq.train("cartpole", 2, out=out, resume=True)
                assert len(epochq.train("cartpole", 2, link=link, out=out, resume=True).episodes) == 2
            finally:
                device.terminate()
    manifest = epochq.open_run(out).manifest
    assert (manifest.learner, manifest.max_steps, manifest.settings["link"]["watchdog_s"]) == ("paper", 4, 2)
    assert not [name for name, data in contents(out).items() if b"hunter2" in data or b"mqtt:" in data]
