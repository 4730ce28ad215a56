"""The policy as a C header: a packed table in flash, and the few lines that look an action up in it."""

import logging
import re
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from epochq.store.folder import SavedRun

_BLOCK_SIZES = (4, 8, 16, 32, 64, 128, 256)


def write_header(run: SavedRun, file: IO[bytes], stem: str) -> str:
    manifest, policy = run.manifest, run.policy
    if np.isnan(policy.values).all() and not policy.actions.any():
        logging.getLogger("epochq").warning("this run has learned nothing yet: its policy is always action 0")
    name = re.sub(r"[\W_]+", "_", stem, flags=re.A).strip("_").lower()
    name = name if name[:1].isalpha() else f"policy_{name}".rstrip("_")
    actions = manifest.table["actions"]
    block, blocks, index = _shared_blocks(policy.actions, _bits_for(actions))
    packed = _packed(blocks, _bits_for(actions)), _packed(index, _bits_for(len(blocks) // block))
    edges = _rounded_up(np.array([edge for axis in policy.edges for edge in axis]))
    values = np.array(manifest.action_values).astype(np.float32)
    flash = sum(map(len, packed)) + edges.nbytes + values.nbytes + 4 * len(policy.edges)
    sensors = zip(manifest.readings, manifest.units, strict=True)
    fields = {
        "name": name,
        "NAME": name.upper(),
        "plant": _comment(manifest.plant),
        "episodes": len(run.episode_rows),
        "flash": flash,
        "rate_hz": manifest.rate_hz,
        "states": len(policy.actions),
        "actions": actions,
        "action_names": _listing(manifest.action_names, "Actions"),
        "action_bits": _bits_for(actions),
        "block": block,
        "blocks": _array(map(str, packed[0]), 24),
        "index_bits": _bits_for(len(blocks) // block),
        "index": _array(map(str, packed[1]), 24),
        "sensors": len(policy.edges),
        "sensor_names": _listing([f"{s} ({unit})" if unit else s for s, unit in sensors], "Readings"),
        "bins": _array((str(len(axis) + 1) for axis in policy.edges), 16),
        "edges": _array(map(_literal, edges), 6),
        "actuators": values.shape[-1],
        "values": _array(map(_literal, values.ravel()), 6),
    }
    parts = ["table", "sensors" if policy.edges else "states", *(["values"] if values.size else [])]
    text = "\n".join((files(__package__) / "templates" / f"{part}.h.in").read_text("ascii") for part in parts)
    file.write(Template(text + "\n#endif\n").substitute(fields).encode("ascii"))
    return f"{name}_action(), with {flash:,} bytes of tables"


def _bits_for(count: int) -> int:
    return next(bits for bits in (0, 1, 2, 4, 8, 16, 32) if count <= 1 << bits)


def _packed(numbers: NDArray[Any], bits: int) -> bytes:
    """The lowest bit first."""
    if bits >= 8:
        return numbers.astype(f"<u{bits // 8}").tobytes()
    planes = np.unpackbits(numbers.astype(np.uint8)[:, None], axis=1, bitorder="little")[:, :bits]
    return np.packbits(planes, bitorder="little").tobytes()


def _shared_blocks(actions: NDArray[Any], bits: int) -> tuple[int, NDArray[Any], NDArray[Any]]:
    """Policies repeat themselves. Cut the table into blocks, of the size that is smallest once each distinct
    block is stored just once. Returns that size, those blocks, and which of them each block of the table is.
    """
    actions = actions.astype(np.uint8 if bits <= 8 else np.uint32)
    best = len(actions), actions, np.zeros(1, np.int64)
    fewest = len(actions) * bits
    for size in _BLOCK_SIZES:
        padded = np.pad(actions, (0, -len(actions) % size), mode="edge")
        blocks, index = np.unique(padded.view(f"V{size * padded.itemsize}"), return_inverse=True)
        if (total := len(blocks) * size * bits + len(index) * _bits_for(len(blocks))) < fewest:
            best, fewest = (size, blocks.view(padded.dtype), index), total
    return best


def _rounded_up(edges: NDArray[np.float64]) -> NDArray[np.float32]:
    """Every float is then on the same side of the rounded edge as of the exact one."""
    with np.errstate(over="ignore"):
        rounded = edges.astype(np.float32)
    return np.where(rounded < edges, np.nextafter(rounded, np.float32(np.inf)), rounded)


def _literal(value: np.float32) -> str:
    return f"{float(value):.8e}f".replace("inff", "INFINITY")


def _array(items: Iterable[str], per_line: int) -> str:
    texts = list(items) or ["0"]  # C has no empty arrays
    return ",\n    ".join(",".join(texts[i : i + per_line]) for i in range(0, len(texts), per_line))


def _listing(names: list[str], title: str) -> str:
    lines = [f"\n *   {number}  {_comment(name)}" for number, name in enumerate(names)]
    return f"\n * {title}:{''.join(lines)}" if lines else ""


def _comment(text: str) -> str:
    """With nothing that could end a comment, open one, or join two lines."""
    return re.sub(r"[^\w .,:()/^%+-]", "_", text, flags=re.A)
