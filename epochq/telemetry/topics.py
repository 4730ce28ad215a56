"""What controllers and monitors agree on: topics, limits and the one command. See docs/telemetry.md."""

import json

RETAINED = ("status", "timing", "health", "curve", "map")
"""Only the newest of each matters."""
STREAMED = ("episode", "sweep", "sample")

EVERYONE = "all"
"""The name under which a command reaches every controller."""
STOP = '{"command": "stop"}'

AT_REST = ("finished", "stopped", "fault")
ENDED = (*AT_REST, "offline")
"""An offline controller says no more, but may only have lost its network."""
HEARTBEAT_S = 1.0
SILENT_AFTER_S = 3.0

LARGEST_MESSAGE = 256 * 1024
LARGEST_COMMAND = 1024


def topic(name: str, kind: str) -> str:
    return f"epochq/{name}/{kind}"


def is_stop(payload: bytes) -> bool:
    """Whether this is `stop`, `"stop"` or `{"command": "stop"}`, in any case."""
    if len(payload) > LARGEST_COMMAND:
        return False
    text = payload.decode("utf-8-sig", "replace").strip().lower()
    try:
        command = json.loads(text)
    except (ValueError, RecursionError):
        return text == "stop"
    return bool((command.get("command") if isinstance(command, dict) else command) == "stop")
