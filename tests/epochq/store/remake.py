"""Makes the stored runs that every later release must open: python -m tests.epochq.store.remake

Run it only while their format is unreleased. After that, a change that fails test_stored_runs.py needs a new
format, with its own folder beside the old ones, and code that still reads those.
"""

import shutil
from pathlib import Path

import epochq
from epochq.store.manifest import FORMAT

HERE = Path(__file__).parent

if __name__ == "__main__":
    coarse = {"task.sensors.position.bins": 11, "task.sensors.velocity.bins": 9, "task.sensors.tilt.bins": 5}
    for name, plant, episodes, settings in (
        ("epoch", HERE / "room.txt", 12, {"plant.step_cost": 0.01}),
        ("paper", HERE / "room.txt", 12, {"plant.step_cost": 0.01, "learner.name": "paper"}),
        ("fitted", "ballbeam", 2, coarse | {"loop.max_steps": 100}),
    ):
        out = HERE / f"format{FORMAT}" / name
        shutil.rmtree(out, ignore_errors=True)
        epochq.train(plant, episodes, settings=settings, out=out)
        for spare in ("checkpoint.previous.npz", "epochq.lock"):
            (out / spare).unlink()
