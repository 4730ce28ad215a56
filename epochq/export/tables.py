"""CSV and NPZ, written a chunk at a time."""

import zipfile
from typing import IO

import numpy as np
from pydantic_core import to_json

from epochq.controller.policy import TablePolicy
from epochq.export.columns import columns_of, reading_names
from epochq.store.folder import SavedRun


def write_csv(run: SavedRun, file: IO[bytes], _: str) -> str:
    columns = columns_of(run)
    file.write(",".join(columns).encode() + b"\n")
    with run.tick_log.snapshot() as ticks:
        for rows in ticks.chunks():
            # A JSON encoder prints floats exactly, and several times faster than Python does.
            text = to_json(list(zip(*(column(rows).tolist() for column in columns.values()), strict=True)))
            file.write(text[2:-2].replace(b"],[", b"\n") + b"\n")
        return f"{len(ticks):,} rows of ticks"


def write_npz(run: SavedRun, file: IO[bytes], _: str) -> str:
    episodes, policy = run.episode_rows, run.policy
    arrays = {
        **{f"episodes.{name}": episodes[name] for name in ("steps", "reward", "sweep_s")},
        "episodes.outcome": episodes["outcome"].astype("U10"),
        **{f"policy.{name}": array for name, array in policy.arrays().items()},
    }
    if isinstance(policy, TablePolicy):
        del arrays["policy.edges"], arrays["policy.edge_counts"], arrays["policy.learned"]
        arrays |= {
            f"edges.{name}": np.array(it) for name, it in zip(reading_names(run), policy.edges, strict=False)
        }
    with run.tick_log.snapshot() as ticks, zipfile.ZipFile(file, "w") as archive:
        for name, column in columns_of(run).items():
            header = np.lib.format.header_data_from_array_1_0(column(np.empty(0, run.tick_log.dtype)))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header | {"shape": (len(ticks),)})
                for rows in ticks.chunks():
                    member.write(column(rows).tobytes())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
        return f"{len(ticks):,} rows of ticks, {len(episodes):,} episodes and the policy"
