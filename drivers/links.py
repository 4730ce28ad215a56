"""From a LINK string to a link."""

from pathlib import Path

from epochq.drivers.errors import BadLink
from epochq.drivers.link import DEFAULT_BAUD, Link


def make_link(url: str, baud: int = DEFAULT_BAUD, *, as_device: bool = False) -> Link:
    """The host's end, or a stand-in device's: for `serial:PATH` that is a new pty. Nothing is opened yet."""
    scheme, _, rest = url.strip().partition(":")
    if scheme.lower() in ("mqtt", "mqtts"):
        from epochq.drivers.broker import parse_address
        from epochq.drivers.mqtt_link import MqttLink

        return MqttLink(parse_address(url), as_device=as_device)
    if scheme.lower() != "serial" or not rest or not rest.isprintable():
        raise BadLink("a link is serial:PORT, such as serial:/dev/ttyACM0, or mqtt[s]://HOST:PORT/NAME")
    if rest.startswith("~/"):
        rest = str(Path(rest).expanduser())
    if as_device:
        from epochq.drivers.pty_link import PtyLink

        return PtyLink(Path(rest), baud)
    from epochq.drivers.serial_link import SerialLink

    return SerialLink(rest, baud)
