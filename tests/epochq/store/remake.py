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
    for learner in ("epoch", "paper"):
        out = HERE / f"format{FORMAT}" / learner
        shutil.rmtree(out, ignore_errors=True)
        epochq.train(
            HERE / "room.txt", 12, settings={"learner.name": learner, "plant.step_cost": 0.01}, out=out
        )
        for spare in ("checkpoint.previous.npz", "epochq.lock"):
            (out / spare).unlink()
