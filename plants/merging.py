"""The one way in which settings go on top of others: built-in task, preset, stored run, file, `--set`.

Tables merge key by key, and any other value replaces. The task has three more rules, so that nothing which
the user meant to replace stays in force:

- Actions, actuators, setpoints and regions replace the earlier ones whole, unless they come as a `Patch`.
- A key displaces its alternatives: actions and actuator ranges, bins and edges, goal and target.
- A sensor's new range keeps only the number of its old edges, if they do not fit it.
"""

import contextlib
import difflib
from collections.abc import Mapping
from typing import Any

from epochq.controller.errors import BadInput
from epochq.controller.settings import suggest
from epochq.plants.task_table import KEY_OF, is_disc

Table = dict[str, Any]

MAX_DEPTH = 8


class Patch(Table):
    """Some keys of a table, whose others stay as they are. Dotted keys make these."""


def merge(base: Any, top: Any, path: tuple[str, ...] = ()) -> Any:
    """`top` laid on `base`, both found at `path` in a config. Neither is changed."""
    if path == ("task", "actuators") and isinstance(base, list | tuple):
        base = {str(name): {} for name in base}
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    if len(path) > MAX_DEPTH:
        raise BadInput(f"the config is nested more than {MAX_DEPTH} deep")
    kept = _kept(dict(base), top, path)
    return kept | {key: merge(kept.get(key), value, (*path, key)) for key, value in top.items()}


def with_key(table: Table, key: str, value: Any, path: tuple[str, ...] = ()) -> Table:
    """`table` with a dotted key set. Keys that are set side by side do not displace one another."""
    name, dot, rest = key.partition(".")
    below = table.get(name)
    if dot:
        value = with_key(below if isinstance(below, dict) else Patch(), rest, value, (*path, name))
    else:
        value = merge(below, value, (*path, name))
    return (Patch if isinstance(table, Patch) else dict)(table | {name: value})


def _kept(base: Table, top: Mapping[str, Any], path: tuple[str, ...]) -> Table:
    """What `top` leaves of `base`."""
    match path:
        case ("task",):
            return _kept_of_task(base, top)
        case ("task", "sensors", _):
            with contextlib.suppress(KeyError, TypeError, ValueError):  # the task says what is malformed
                low, high = top["range"]
                if not low <= min(base["edges"]) <= max(base["edges"]) <= high:
                    base["bins"] = len(base.pop("edges")) + 1
            return _without(base, "bins", "edges") if top.keys() & {"bins", "edges"} else base
        case ("task", "actions"):
            return base if isinstance(top, Patch) and not _names_a_new_set(base, top) else {}
        case ("task", "actuators" | "setpoints"):
            return base if isinstance(top, Patch) else {}
        case ("task", "goal" | "target" | "start" | "avoid"):
            # Half a disc is no region: it can only be a change to one.
            patch = isinstance(top, Patch) or (is_disc(top) and len(top) == 1)
            return base if patch and is_disc(top) == is_disc(base) else {}
    return base


def _kept_of_task(base: Table, top: Mapping[str, Any]) -> Table:
    if isinstance(top.get("actuators"), Mapping):
        base = _without(base, "actions")
    elif "actions" in top and isinstance(base.get("actuators"), Mapping):
        base["actuators"] = list(base["actuators"])
    if "reward" in top and top["reward"] != base.get("reward"):
        base = _without(base, *(key for kind, key in KEY_OF.items() if kind != top["reward"]))
    return base


def _names_a_new_set(actions: Table, patch: Patch) -> bool:
    """Someone who lists gentler actions one by one, or misspells one, must not keep the strong ones too."""
    new = [name for name in patch if name not in actions]
    if len(patch) == len(new) == 1 and difflib.get_close_matches(new[0].lower(), actions, cutoff=0.75):
        raise BadInput(f"task.actions.{new[0]}: no such action; {suggest(new[0], actions)}")
    return bool(new) and len(patch) > 1


def _without(table: Table, *keys: str) -> Table:
    return {key: value for key, value in table.items() if key not in keys}
