"""Stores the runs that every later release must open: python -m tests.epochq.store.keep_runs

Run it once for each format, at the commit that releases it. It never replaces a stored run. Beside each run,
`acted.json` holds what its policy answered and how two frozen episodes went, at that commit.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import epochq
from epochq.store.manifest import FORMAT
from tests.cli import COMMAND

HERE = Path(__file__).parent
ROOM = HERE / "room.txt"
LEARNERS = "epoch paper q sarsa q-lambda sarsa-lambda dyna-q prioritized-sweeping actor-critic"

_COARSE = {"task.sensors.position.bins": 11, "task.sensors.velocity.bins": 9, "task.sensors.tilt.bins": 5}
_BEAM = _COARSE | {"loop.max_steps": 100}
_LATE = {"plant.delay": 3, "plant.noise": 1, "loop.max_steps": 400}

RUNS = {
    **{name: (ROOM, 12, {"plant.step_cost": 0.01, "learner.name": name}) for name in LEARNERS.split()},
    "fitted": ("ballbeam", 2, _BEAM),
    "fitted-late": ("cartpole", 5, _LATE),
    "fitted-box": ("gym:Pendulum-v1", 4, {}),
    "q-sensors": ("ballbeam", 10, _BEAM | {"learner.name": "q"}),
    "robot": ("ballbeam", 2, _BEAM),
}
"""By folder: the plant, the episodes and the settings."""


def store(name, out):
    plant, episodes, settings = RUNS[name]
    if name != "robot":
        epochq.train(plant, episodes, settings=settings, out=out)
        return
    with tempfile.TemporaryDirectory() as folder:
        link = f"serial:{folder}/rig"
        device = subprocess.Popen(
            [*COMMAND, "emulate", plant, "--link", link, "--json"], stdout=subprocess.PIPE
        )
        try:
            device.stdout.readline()
            epochq.train(plant, episodes, settings=settings, out=out, link=link)
        finally:
            device.terminate()
            device.wait()


def answers(saved, probes):
    """Each from a fresh start, since a policy may remember."""
    return [epochq.open_run(saved).policy(probe) for probe in probes]


def frozen_episodes(name, saved):
    plant, _, settings = RUNS[name]
    episodes = epochq.train(plant, 2, 7, settings=settings, start_from=saved, frozen=True).episodes
    return [[episode.steps, episode.reward] for episode in episodes]


if __name__ == "__main__":
    for name in RUNS:
        out = HERE / f"format{FORMAT}" / name
        if not out.exists():
            store(name, out)
            for spare in ("checkpoint.previous.npz", "epochq.lock"):
                (out / spare).unlink(missing_ok=True)
        if not (out / "acted.json").exists():
            seen = np.unique(epochq.open_run(out).ticks()["readings"], axis=0)
            seen = seen[:: len(seen) // 24 + 1]
            probes = seen[:, 0].astype(int).tolist() if RUNS[name][0] == ROOM else seen.tolist()
            acted = {"probes": probes, "answers": answers(out, probes), "frozen": frozen_episodes(name, out)}
            (out / "acted.json").write_text(json.dumps(acted) + "\n")
