"""What controllers and monitors agree on: topics, limits and the stop command. See docs/telemetry.md."""

import json

RETAINED = ("status", "timing", "health", "curve", "map")
"""Only the newest of each matters."""
STREAMED = ("episode", "sweep", "sample")

EVERYONE = "all"
"""The name under which a command reaches every controller."""

AT_REST = ("finished", "stopped", "fault")
ENDED = (*AT_REST, "offline")
"""An offline controller says no more, but may only have lost its network."""
HEARTBEAT_S = 1.0
SILENT_AFTER_S = 3.0
STALE_AFTER_S = 3.0
"""An older setpoint is refused."""

LARGEST_MESSAGE = 256 * 1024
LARGEST_COMMAND = 1024
MAX_TWINS = 16


def topic(name: str, kind: str) -> str:
    return f"epochq/{name}/{kind}"


def setpoint_topic(name: str, sensor: str) -> str:
    return topic(name, f"setpoint/{sensor}")


def is_over(state: str, time: float | None) -> bool:
    """Whether a status says that its process has gone. A last will, which has no time, cannot know."""
    return state in AT_REST or (state == "offline" and bool(time))


def stop_command(run: str | None = None) -> bytes:
    return json.dumps({"command": "stop"} | ({"run": run} if run else {})).encode()


def is_stop(payload: bytes, run: str) -> bool:
    """Whether this is `stop`, `"stop"` or `{"command": "stop"}`, in any case, and names no other run."""
    if len(payload) > LARGEST_COMMAND:
        return False
    text = payload.decode("utf-8-sig", "replace").strip().lower()
    try:
        command = json.loads(text)
    except (ValueError, RecursionError):
        return text == "stop"
    if isinstance(command, dict):
        return command.get("command") == "stop" and (command.get("run") or run) == run
    return bool(command == "stop")
