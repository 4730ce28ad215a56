"""Validated settings, and one-line messages for the ones that are wrong."""

import difflib
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from epochq.controller.errors import BadInput


class Settings(BaseModel):
    """Base of every group of settings: unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, hide_input_in_errors=True
    )


S = TypeVar("S", bound=BaseModel)


def parse(model: type[S], values: Mapping[str, Any], place: str = "") -> S:
    """Validate `values`. `place` is their dotted path in the config, such as `learner`."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as invalid:
        errors = invalid.errors()
    # A misspelt key also shows up as a missing one; the misspelling is the cause.
    error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
    path = ".".join(str(part) for part in (place, *error["loc"]) if part != "")
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        raise BadInput(f"{path}: unknown key; {suggest(str(key), _keys_at(model, parents))}")
    if error["type"] == "model_type":
        raise BadInput(
            f"{path}: must be a table with keys from {', '.join(_keys_at(model, [*error['loc']]))}"
        )
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] != "value_error" and isinstance(error["input"], int | float | str):
        cause += f", not {error['input']!r:.40}"
    raise BadInput(f"{path}: {cause[0].lower()}{cause[1:]}".removeprefix(": "))


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, and all of them."""
    names = sorted(set(known))
    nearest = difflib.get_close_matches(word.lower(), names, n=1)
    listing = f"known: {', '.join(names) or 'none'}"
    return f"did you mean {nearest[0]}? ({listing})" if nearest else listing


def _keys_at(model: type[BaseModel], path: list[int | str]) -> list[str]:
    models = [model]
    for part in path:
        fields = [m.model_fields[part] for m in models if isinstance(part, str) and part in m.model_fields]
        models = [m for field in fields for m in _models_in(field.annotation)] or models
    return [field.alias or name for m in models for name, field in m.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
