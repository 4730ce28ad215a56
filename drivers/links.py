"""From a LINK string to a link."""

from epochq.drivers.errors import BadLink
from epochq.drivers.link import DEFAULT_BAUD, Link
from epochq.registry import Registry

_MQTT = "epochq.drivers.mqtt_link:mqtt_link"
LINKS = Registry(
    "epochq.links",
    {"serial": "epochq.drivers.serial_link:serial_link", "mqtt": _MQTT, "mqtts": _MQTT},
    BadLink,
)
"""By what precedes a LINK's first colon. Each is called as `make_link` is, with all three arguments."""


def make_link(url: str, baud: int = DEFAULT_BAUD, *, as_device: bool = False) -> Link:
    """The host's end, or a stand-in device's. Nothing is opened yet."""
    scheme, _, rest = url.strip().partition(":")
    make = LINKS.find(scheme) if rest and rest.isprintable() else None
    if make is None:
        added = "".join(f", or {name}:..." for name in LINKS.names() if name not in LINKS.built_in)
        raise BadLink(
            f"a link is serial:PORT, such as serial:/dev/ttyACM0, "
            f"mqtt[s]://HOST:PORT/NAME or driver:FILE.py{added}"
        )
    link: Link = make(url.strip(), baud=baud, as_device=as_device)
    return link
