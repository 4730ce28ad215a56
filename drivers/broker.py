"""Reaching an MQTT broker: its address, the login, verified TLS, and one line for each way that fails."""

import os
import re
import socket
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit

from epochq.drivers.errors import BadLink, LinkError

USER, PASSWORD = "EPOCHQ_MQTT_USER", "EPOCHQ_MQTT_PASSWORD"
CA_FILE, CERT_FILE, KEY_FILE = "EPOCHQ_MQTT_CA", "EPOCHQ_MQTT_CERT", "EPOCHQ_MQTT_KEY"

_PORTS = {"mqtt": 1883, "mqtts": 8883}
TOPIC_LEVEL = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_FORM = "mqtt://HOST:PORT/NAME or mqtts://HOST:PORT/NAME"
_LOGIN_REFUSALS = ("Bad user name or password", "Not authorized")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool = False
    name: str | None = None
    """Safe as one level of a topic."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mqtt{'s' * self.tls}://{host}:{self.port}" + (f"/{self.name}" if self.name else "")


def parse_address(url: str) -> Address:
    """Read `mqtt[s]://HOST[:PORT][/NAME]`. No message repeats the URL, which may hold a secret."""
    if "@" in url:
        raise BadLink(f"a broker's URL must not hold a user or password; set {USER} and {PASSWORD}")
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise BadLink(f"the broker's host or port is not valid; write {_FORM}") from None
    if parts.scheme not in _PORTS or not parts.hostname or parts.query or parts.fragment or port == 0:
        raise BadLink(f"a broker's URL is {_FORM}")
    name = parts.path.strip("/")
    if name and not TOPIC_LEVEL.fullmatch(name):
        raise BadLink("the NAME in a broker's URL is 1 to 64 letters, digits, dots, dashes or underscores")
    return Address(parts.hostname, port or _PORTS[parts.scheme], parts.scheme == "mqtts", name or None)


def login() -> tuple[str | None, str | None]:
    return _setting(USER), _setting(PASSWORD)


def tls_context() -> ssl.SSLContext:
    authority, certificate, key = _setting(CA_FILE), _setting(CERT_FILE), _setting(KEY_FILE)
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError:
        raise BadLink(f"{CA_FILE}: {authority} is not a readable certificate file") from None
    if key and not certificate:
        raise BadLink(f"{KEY_FILE} is set, and needs its certificate file in {CERT_FILE}")
    if certificate:
        try:
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
        except OSError:
            raise BadLink(
                f"{CERT_FILE} and {KEY_FILE} must name readable PEM files: a certificate, "
                "and its own key with no passphrase"
            ) from None
    return context


def explain_failure(address: Address, cause: OSError) -> LinkError:
    """Why the socket did not open."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BadLink(
            f"{address}: the broker's certificate is not trusted ({cause.verify_message.rstrip('.')}); "
            f"for a private authority, set {CA_FILE} to its certificate file"
        )
    if isinstance(cause, socket.gaierror):
        return LinkError(f"{address}: the host name is unknown")
    if isinstance(cause, ConnectionRefusedError):
        return LinkError(f"{address}: no broker is listening there")
    if isinstance(cause, ssl.SSLError) and "ALERT" in str(cause):
        return explain_silence(address, hung_up=True)
    if isinstance(cause, ssl.SSLError | ConnectionResetError) and address.tls:
        return LinkError(f"{address}: the TLS handshake failed; is this the broker's mqtt:// port?")
    if cause.strerror:
        return LinkError(f"{address}: cannot reach the broker: {cause.strerror}")
    return explain_silence(address, hung_up=False)


def explain_silence(address: Address, *, hung_up: bool) -> LinkError:
    """Why the broker did not answer the login."""
    if not address.tls:
        return LinkError(f"{address}: the broker does not answer; does it want mqtts://?")
    if not hung_up:
        return LinkError(f"{address}: the broker does not answer")
    if _setting(CERT_FILE):
        return BadLink(f"{address}: the broker hung up; does it trust the client certificate in {CERT_FILE}?")
    return BadLink(
        f"{address}: the broker hung up; if it wants a client certificate, set {CERT_FILE} and {KEY_FILE}"
    )


def explain_refusal(address: Address, reason: str) -> LinkError:
    if reason not in _LOGIN_REFUSALS:
        return LinkError(f"{address}: the broker refused the connection: {reason}")
    advice = "check" if _setting(USER) else "set"
    return BadLink(f"{address}: the broker refused the login; {advice} {USER} and {PASSWORD}")


def _setting(name: str) -> str | None:
    return os.environ.get(name) or None
