"""What the table should cover, where the plant does not say or says far too much."""

import math
from dataclasses import replace

import numpy as np

from epochq.controller.fitted.rules import find_limits
from epochq.controller.fitted.samples import Samples
from epochq.controller.plant import Floats, Sensor, Spec

_MARGIN = 0.15  # as a share of the span that the samples cover
_FAR_TOO_WIDE = 3.0
_MOST_WITH_ROOM = 4  # more sensors have too few bins to spare any
_JUMP = 0.8  # a step across this share of the range is an angle going round


def observed_sensors(spec: Spec, samples: Samples) -> tuple[Sensor, ...]:
    """The sensors, each with a finite range. A declared task keeps the ranges that it gives."""
    limits = [] if spec.judge else find_limits(samples, spec.sensors)[0]
    found = []
    for index, sensor in enumerate(spec.sensors):
        before, after = samples["before"][:, index], samples["after"][:, index]
        least, most = float(min(before.min(), after.min())), float(max(before.max(), after.max()))
        margin = _MARGIN * (most - least) or 0.5 * abs(most) or 1.0
        low, high = least - margin, most + margin
        if sensor.edges:
            low, high = min(low, sensor.edges[0] - margin), max(high, sensor.edges[-1] + margin)
        width = sensor.high - sensor.low
        if spec.judge or sensor.edges is not None or sensor.wraps:
            low, high = _finite(sensor.low, low), _finite(sensor.high, high)
        elif _goes_round(np.abs(after - before), width):
            sensor, low, high = replace(sensor, wraps=True), sensor.low, sensor.high
        else:
            # Room to grow, or a plant that drifts would be forever at the edge of its table.
            room = (
                (most - least)
                * _FAR_TOO_WIDE
                / 2
                * (math.isfinite(width) and len(spec.sensors) <= _MOST_WITH_ROOM)
            )
            sides = {side for limited, side, _, _ in limits if limited == index}
            low = max(low - room * (not sides), sensor.low)
            high = min(high + room * (not sides), sensor.high)
            if low < 0 < high and sensor.low == -sensor.high and len(spec.sensors) > _MOST_WITH_ROOM:
                low, high = min(low, -high), max(high, -low)  # so that a speed's sign is an edge
        if not low < high:  # every sample lies outside what was declared
            step = max(margin, abs(low), abs(high))
            low, high = _finite(sensor.low, sensor.high - step), _finite(sensor.high, sensor.low + step)
        found.append(replace(sensor, low=low, high=high))
    return tuple(found)


def _finite(declared: float, seen: float) -> float:
    return declared if math.isfinite(declared) else seen


def _goes_round(steps: Floats, width: float) -> bool:
    jumps = steps > _JUMP * width
    return bool(jumps.any() and not np.any(steps[~jumps] > 0.3 * width))
