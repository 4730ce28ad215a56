"""Finds plants, learners and links by name. It imports nothing of ours, so that every package may use it."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any


@dataclass(frozen=True)
class Registry:
    """A table of built-ins, and the entry-point group through which installed packages add to it."""

    group: str
    built_in: Mapping[str, str]
    """Lower-case name to `module:attribute`. A module is imported only when its name is asked for."""
    error: type[Exception]
    """Raised, with one line, when an installed package's entry cannot be loaded."""

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *sorted(entry_points(group=self.group).names)]))

    def find(self, name: str) -> Any:
        """What `name` stands for, in any letter case, or None. A built-in wins over an entry point."""
        if target := self.built_in.get(name.lower()):
            return pkgutil.resolve_name(target)
        for entry in entry_points(group=self.group):
            if entry.name.lower() == name.lower():
                try:
                    return entry.load()
                except Exception as error:
                    raise self.error(f"{name}: cannot load {entry.value}: {error}") from error
        return None
