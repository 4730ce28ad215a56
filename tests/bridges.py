"""Rigs with no epochq firmware, of each kind, as `--set` would describe them."""

import contextlib
import json

from tests.stand import link_url

KINDS = ("lines", "json", "driver")


def link_settings(kind, sensors, actuator="motor"):
    lines = {
        "protocol": "lines",
        "read": ",".join(f"{{{name}}}" for name in sensors),
        "write": f"M{{{actuator}}}",
    }
    table = {
        "lines": lines,
        "query": lines | {"query": "?", "boot_s": 0},
        "json": {"protocol": "json", "state_topic": "rig/state", "command_topic": "rig/set"},
        "driver": {},
        "firmware": {},
    }[kind]
    return {f"link.{key}": value for key, value in table.items()}


def as_options(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


@contextlib.contextmanager
def bridged_url(kind, folder):
    """Yields a LINK for that kind, and its broker if it has one."""
    if kind == "driver":
        yield f"driver:{folder}/stand_in.py", None
        return
    with link_url("mqtt" if kind == "json" else "serial", folder) as (url, broker):
        yield broker.url() if broker else url, broker
