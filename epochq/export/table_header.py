"""A table policy in C: a packed table in flash, and the few lines that look an action up in it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from epochq.export.c_source import array, filled, literal
from epochq.store.folder import SavedRun

_BLOCK_SIZES = (4, 8, 16, 32, 64, 128, 256)
_CODE_BYTES = 500  # on an AVR


def table_header(run: SavedRun, shared: dict[str, Any]) -> tuple[str, str]:
    manifest, policy = run.manifest, run.policy
    actions = manifest.table["actions"]
    block, blocks, index = _shared_blocks(policy.actions, _bits_for(actions))
    packed = _packed(blocks, _bits_for(actions)), _packed(index, _bits_for(len(blocks) // block))
    edges = _rounded_up(np.array([edge for axis in policy.edges for edge in axis]))
    values = np.array(manifest.action_values).astype(np.float32)
    flash = sum(map(len, packed)) + edges.nbytes + values.nbytes + 4 * len(policy.edges)
    fields = {
        "flash": flash,
        "code": _CODE_BYTES,
        "states": len(policy.actions),
        "action_bits": _bits_for(actions),
        "block": block,
        "blocks": array(map(str, packed[0]), 24),
        "index_bits": _bits_for(len(blocks) // block),
        "index": array(map(str, packed[1]), 24),
        "bins": array((str(len(axis) + 1) for axis in policy.edges), 16),
        "edges": array(map(literal, edges), 6),
        "values": array(map(literal, values.ravel()), 6),
    }
    parts = ["opening", "table", "sensors" if policy.edges else "states"]
    if values.size:
        parts += ["values", "command_by_action"] if policy.edges else ["values"]
    text = filled(parts, shared | fields) + "\n#endif\n"
    return text, f"{shared['name']}_action(), with {flash:,} bytes of tables"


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
