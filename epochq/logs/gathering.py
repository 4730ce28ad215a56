"""From what `--from` names to ticks, with a report on each log."""

import logging
import os
from collections.abc import Sequence

import numpy as np

from epochq.controller.errors import BadInput
from epochq.controller.plant import Spec
from epochq.controller.ticks import Ticks, tick_dtype_of
from epochq.logs.columns import Columns
from epochq.logs.feedback import is_pure_feedback
from epochq.logs.log import read_log
from epochq.logs.options import LogsOptions
from epochq.logs.resampling import resampled, timeline_of
from epochq.logs.sources import open_source
from epochq.plants.regions import Box

logger = logging.getLogger("epochq")

_QUICKEST_TURN = 0.25  # of a full turn, in a tick


def gather(sources: Sequence[object], spec: Spec, options: LogsOptions) -> Ticks:
    """The logs' stretches, as episodes numbered from 1. Nothing is reported unless all can be read."""
    columns, parts, reports = Columns(spec, options), [np.zeros(0, tick_dtype_of(spec))], []
    for number, source in enumerate(sources, 1):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"log {number}"
        try:
            with np.errstate(all="ignore"):  # cells may be huge
                ticks, notes = _ticks_of(source, columns, spec, options)
        except BadInput as error:
            raise BadInput(f"{name}: {str(error).removeprefix(name).lstrip(': ')}") from error
        except OSError as error:
            raise BadInput(f"{name}: {error.strerror}") from error
        reports.append((logging.INFO if len(ticks) else logging.WARNING, name, "\n  ".join(notes)))
        if len(ticks):
            ticks["episode"] += parts[-1]["episode"].max(initial=0)
            parts.append(ticks)
    for level, name, report in reports:
        logger.log(level, "%s: %s", name, report)
    return parts[-1] if len(parts) == 2 else np.concatenate(parts)


def _ticks_of(source: object, columns: Columns, spec: Spec, options: LogsOptions) -> tuple[Ticks, list[str]]:
    notes: list[str] = []
    log = read_log(open_source(source, columns), columns, spec, options.rate_hz, notes)
    timeline = timeline_of(log, notes)
    size = f"{len(log.ticks):,} rows at {spec.rate_hz / timeline.step:.4g} Hz"
    ticks = resampled(log, timeline, spec, notes)
    if len(ticks) < 2:
        raise BadInput(f"its {size} last less than two ticks; check logs.columns.time.scale")
    _check(ticks, columns, spec, notes)
    if is_pure_feedback(log, timeline, spec):
        return ticks[:0], [
            f"not used: its {size} cannot identify the plant. They were taken under feedback with too little "
            "excitation: every command follows from the readings. Log setpoint changes, or add dither."
        ]
    return ticks, [f"{size}, as {len(ticks):,} ticks ({len(ticks) / spec.rate_hz:,.1f} s)", *notes]


def _check(ticks: Ticks, columns: Columns, spec: Spec, notes: list[str]) -> None:
    """Refuse what is in other units or of another plant, and leave out what may have hit an end stop."""
    for sensor, wanted, values in zip(spec.sensors, columns.readings, ticks["readings"].T, strict=False):
        advice = f"if the log has other units, set logs.columns.{sensor.name}.scale"
        if sensor.wraps:
            turns = np.abs((np.diff(values) / sensor.period + 0.5) % 1 - 0.5)[ticks["step"][1:] > 1]
            if np.sum(turns > _QUICKEST_TURN) > 0.05 * len(turns):
                raise BadInput(f"{sensor.name} turns too far in a tick to follow; {advice}")
        if sensor.limits:
            past = ~Box([sensor], {0: sensor.limits}).holds([values])
            if past.mean() > 0.5 and wanted.options.scale is None:
                raise BadInput(f"{sensor.name} is mostly past its limits; {advice}")
            if past_count := int(np.sum(past & ~ticks["terminated"])):
                notes.append(f"left out: {past_count:,} ticks with {sensor.name} past its limits")
                ticks["trusted"] &= ~(past | np.roll(past, 1))
    if not spec.sensors and not np.isin(ticks["readings"], range(spec.states)).all():
        raise BadInput(f"it has a state that is not one of the plant's {spec.states:,}")
    if not spec.action_values and not np.isin(ticks["applied"], range(spec.actions)).all():
        raise BadInput(f"it has an action that is not one of the plant's {spec.actions:,}")
