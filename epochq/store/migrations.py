"""All that is known of older formats. They are upgraded as they are read, and their files stay as they are.

A resumed run writes its next checkpoint, and its further ticks, in today's format. Each checkpoint and each
file of ticks says which format it has, so a folder is whole at every moment of that change.

To change what a checkpoint holds, add a step to `_STEPS`, or for a learner's arrays to `_LEARNER_STEPS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.recfunctions import rename_fields
from numpy.typing import NDArray

from epochq.controller.policy import Arrays, TablePolicy
from epochq.controller.ticks import NO_ACTION, Ticks
from epochq.store.manifest import FORMAT, Manifest
from epochq.store.ticklog import Layout


@dataclass
class Contents:
    """A checkpoint as it was read. A step changes it in place."""

    about: dict[str, Any]
    manifest: dict[str, Any]
    policy: Arrays
    learner: Arrays
    """Empty if the reader has no use for it."""
    file: Mapping[str, NDArray[Any]]
    """Every array as it is stored, read when it is asked for."""


def upgrade(contents: Contents) -> None:
    for old in range(contents.manifest["format"], FORMAT):
        for step in _STEPS[old] + (_LEARNER_STEPS[old] if contents.learner else []):
            step(contents)


def _policy_gets_a_kind(old: Contents) -> None:
    unfitted = {"learner.curious_q", "learner.terms"} <= set(old.file) and not len(old.file["learner.terms"])
    old.about["policy"] = "unfitted" if unfitted else TablePolicy.kind
    old.policy = TablePolicy(old.policy["actions"], old.policy["values"], old.about.pop("edges")).arrays()


def _actuators_get_names(old: Contents) -> None:
    values, named = old.manifest["action_values"], old.manifest["settings"]["task"].get("actuators")
    old.manifest["actuators"] = named or [f"u{index}" for index in range(len(values[0]) if values else 0)]
    old.manifest["actuator_ranges"] = []


def _dice_become_rng_state(old: Contents) -> None:
    # A user's own learner may have an array of that name, which it still looks for.
    if "q" in old.learner and "dice" in old.learner and old.learner["dice"].dtype == np.uint64:
        old.learner["rng_state"] = old.learner.pop("dice")


def _fitted_learner_is_rebuilt(old: Contents) -> None:
    if {"samples", "tally", "echoes", "curious_q"} <= old.learner.keys():
        from epochq.store.format1_fitted import migrated

        old.learner = migrated(old.learner, old.policy, old.manifest["action_values"])


def _discrete_epoch_is_renamed(old: Contents) -> None:
    arrays = old.learner
    if "pull_plan" not in arrays:
        return
    renamed = {"pull": "q", "owed": "pending", "known": "discovered", "seen": "seen"}
    for was, name in (renamed | {f"pull_{name}": name for name in ("values", "queue", "flags")}).items():
        arrays[f"explorer_{name}"] = arrays.pop(was)
    progress = (
        "gamma tolerance exploring largest_reward lower_bound best_ending nodes "
        "head size stage cursor backups may_collapse restart"
    )
    for was, name, fields in (
        ("q_plan", "q_progress", progress),
        ("pull_plan", "explorer_progress", progress),
        ("pairs", "pairs", "deviation outliers stochastic"),
        ("findings", "summary", "repeated stochastic novelty changed"),
    ):
        records = arrays.pop(was)
        names = dict(zip(records.dtype.names or (), fields.split(), strict=True))
        arrays[name] = rename_fields(records, names)
    now, schedule = arrays.pop("now"), arrays.pop("schedule")
    status = {
        "state": now["state"],
        "stochastic": (now["pull_beta"] < 1).astype("i8"),
        "discovered": now["known"],
        "frontier": now["debtors"],
        "steps": now["length"],
        "tries_made": now["paid"],
        "guided_steps": now["pulled"],
        "steps_since_try": now["fruitless"],
        "exploring_steps": schedule["busy_steps"],
        "exploring_episodes": np.zeros(1, "i8"),
        "exploiting_steps": schedule["calm_steps"],
        "exploiting_episodes": schedule["calm_episodes"],
        "rounds": schedule["surveys"],
        "quota": schedule["quota"],
        "in_doubt": np.zeros(1, "i8"),
        "patience": schedule["patience"],
    }
    dtype = [(name, column.dtype) for name, column in status.items()]
    arrays["explorer_status"] = np.array(list(zip(*status.values(), strict=True)), dtype)


_STEPS = {1: [_policy_gets_a_kind, _actuators_get_names]}
"""By the format that they start from, in order."""
_LEARNER_STEPS = {1: [_dice_become_rng_state, _fitted_learner_is_rebuilt, _discrete_epoch_is_renamed]}


def old_tick_layouts(manifest: Manifest, episodes: Callable[[], NDArray[Any]]) -> list[Layout]:
    """Format 1 had no `terminated` and no actuator values. The `episodes` and the manifest give both."""
    dtype = manifest.tick_dtype()
    kept = ("time", "episode", "step", "action", "applied", "reward", "lateness", "trusted", "readings")

    def from_format_1(old: NDArray[Any]) -> Ticks:
        rows = np.zeros(len(old), dtype)
        for name in kept:
            rows[name] = old[name]
        for command, action in (("command", "action"), ("applied_command", "applied")):
            known = (old[action] >= 0) & (old[action] < len(manifest.action_values))
            if known.any():
                rows[command][known] = np.array(manifest.action_values)[old[action][known]]
        outcomes = episodes()["outcome"]
        last = (old["action"] == NO_ACTION) & (old["episode"] > 0) & (old["episode"] <= len(outcomes))
        rows["terminated"][last] = outcomes[old["episode"][last] - 1] == b"terminated"
        return rows

    return [Layout(".bin", np.dtype([(name, dtype[name]) for name in kept]), from_format_1)]
