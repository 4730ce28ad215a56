"""Keeps other web sites away from the page, and so from its buttons."""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cache-Control", "no-cache"),
]


class SameSiteOnly:
    def __init__(self, app: ASGIApp, host: str) -> None:
        self._app = app
        machine = socket.gethostname().lower()
        self._names = {"localhost", host.lower(), machine, f"{machine}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app if self._allows(scope) else PlainTextResponse("cross-site request refused\n", 403)
        await app(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        follows_a_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        return (
            self._is_ours(host)
            and headers.get("origin", f"http://{host}") in (f"http://{host}", f"https://{host}")
            and (headers.get("sec-fetch-site", "none") in ("same-origin", "none") or follows_a_link)
            # A form on another site cannot send JSON, even from a browser that names no origin.
            and (scope["method"] != "POST" or headers.get("content-type", "").startswith("application/json"))
        )

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at this machine (DNS rebinding), but cannot be an address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
