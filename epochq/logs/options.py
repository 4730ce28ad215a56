"""The [logs] table of a config."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from epochq.controller.settings import Settings


class ColumnOptions(Settings):
    """The task's value is `scale * cell + offset`."""

    name: str | None = None
    number: int | None = Field(None, ge=1, strict=True)
    """The column's place, from 1, where it has no name."""
    scale: float | None = None
    offset: float = 0.0


def _spelt_out(given: Any) -> Any:
    return given if isinstance(given, Mapping) else {"number" if isinstance(given, int) else "name": given}


class LogsOptions(Settings):
    columns: dict[str, Annotated[ColumnOptions, BeforeValidator(_spelt_out)]] = Field(default_factory=dict)
    """By sensor, by actuator, and for `time`."""
    rate_hz: float | None = Field(None, gt=0)
    """Rows a second, for a log that has no time column."""
