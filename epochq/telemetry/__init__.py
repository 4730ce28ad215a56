"""A run, reported live.

    control process                            side process
    observer -> reports -> sidecar == pipe ==> relay -> publisher -> broker
                                                     -> the page of `--watch`

The side process imports this package too, and must start quickly: nothing heavy is imported here.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epochq.controller.loop import Observer


def telemetry_observer(
    settings: Mapping[str, Any], *, watch: bool, plant_name: str, learner_name: str
) -> "Observer":
    """Validate the `[telemetry]` table. Nothing is started until the run is."""
    from epochq.controller.loop import Observer
    from epochq.controller.settings import parse
    from epochq.telemetry.observer import Telemetry
    from epochq.telemetry.options import TelemetryOptions

    options = parse(TelemetryOptions, settings, "telemetry")
    return Telemetry(options, watch, plant_name, learner_name) if options.url or watch else Observer()
