"""MCAP with JSON messages and their schemas, an encoding that Foxglove and PlotJuggler both read."""

import json
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from epochq.export.columns import columns_of
from epochq.export.mcap_file import McapFile
from epochq.store.folder import SavedRun

_JSON_TYPES = {"f": "number", "i": "integer", "u": "integer", "U": "string"}


def write_mcap(run: SavedRun, file: IO[bytes], _: str) -> str:
    columns = columns_of(run)
    del columns["time"]
    writer = McapFile(file, {"run.json": run.manifest.model_dump_json()})
    empty = np.empty(0, run.tick_log.dtype)
    tick_channel = _channel(writer, "tick", {name: column(empty) for name, column in columns.items()})
    episode_channel = _channel(writer, "episode", _episodes(run, np.empty(0, np.int64)))
    listed = 0
    with run.tick_log.snapshot() as ticks:
        for rows in ticks.chunks():
            _add(writer, tick_channel, rows["time"], {name: column(rows) for name, column in columns.items()})
            ends = rows[_is_last(run, rows)]
            _add(writer, episode_channel, ends["time"], _episodes(run, ends["episode"].astype(np.int64)))
            listed += len(ends)
        writer.finish()
        return f"{len(ticks):,} rows of ticks and {listed:,} episodes"


def _is_last(run: SavedRun, rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows end an episode of the table, even one that was cut short."""
    steps, index = run.episode_rows["steps"], rows["episode"].astype(np.int64) - 1
    last: NDArray[np.bool_] = (index >= 0) & (index < len(steps))
    last[last] = rows["step"][last] == steps[index[last]]
    return last


def _episodes(run: SavedRun, numbers: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
    rows = run.episode_rows[numbers - 1]
    numeric = {name: rows[name] for name in ("steps", "reward", "sweep_s")}
    return {"episode": numbers, **numeric, "outcome": rows["outcome"].astype("U10")}


def _channel(writer: McapFile, name: str, fields: Mapping[str, NDArray[Any]]) -> int:
    properties = {key: {"type": _JSON_TYPES[values.dtype.kind]} for key, values in fields.items()}
    schema = json.dumps({"type": "object", "properties": properties}).encode()
    return writer.add_channel(f"/{name}s", f"epochq.{name.title()}", schema)


def _add(writer: McapFile, channel: int, seconds: NDArray[Any], fields: Mapping[str, NDArray[Any]]) -> None:
    if not len(seconds):
        return
    # JSON allows spaces after a value, so every message is padded to one length and they form an array.
    pieces: list[NDArray[Any]] = []
    for name, values in fields.items():
        texts = to_json(values.tolist(), inf_nan_mode="null")[1:-1].split(b",")
        pieces += [np.full(len(seconds), f'{"," if pieces else "{"}"{name}":'.encode()), np.array(texts)]
    pieces.append(np.full(len(seconds), b"}"))
    bodies = np.hstack([piece.view(np.uint8).reshape(len(seconds), -1) for piece in pieces])
    nanoseconds = (np.nan_to_num(seconds).clip(0, 9e9) * 1e6).round().astype(np.int64) * 1000
    writer.add_chunk(channel, nanoseconds, np.maximum(bodies, ord(" ")))
