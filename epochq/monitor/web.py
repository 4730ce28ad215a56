"""The page's server: static files, one stream of events, and the stop button."""

import asyncio
import contextlib
import errno
import mimetypes
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from epochq.controller.errors import BadInput
from epochq.monitor.fleet import Fleet
from epochq.monitor.guard import HEADERS, SameSiteOnly
from epochq.telemetry.messages import KINDS
from epochq.telemetry.topics import ENDED, EVERYONE

USUAL_PORT = 8765
_FRAME_S = 0.15

mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain, which browsers refuse


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program that the page is part of


class Site:
    """Serves from the moment it is made. With no `port`, it takes the usual one or else any that is free."""

    def __init__(
        self,
        fleet: Fleet,
        stop: Callable[[str], None],
        host: str,
        port: int | None,
        forget: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.fleet, self._stop, self._forget = fleet, stop, forget
        self._closing = False
        listener = _listen(host, port)
        self.port: int = listener.getsockname()[1]
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.port}/"
        routes = [
            Route("/events", self._events),
            Route("/stop", self._stop_button, methods=["POST"]),
            Route("/forget", self._forget_button, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
        ]
        config = uvicorn.Config(
            SameSiteOnly(Starlette(routes=routes), host),
            headers=HEADERS,
            log_config=None,
            log_level="critical",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        self._server = _Server(config)
        self._serving = asyncio.create_task(self._server.serve([listener]))

    async def close(self) -> None:
        """Open pages get one last frame, which tells them that no more will come."""
        self._closing = self._server.should_exit = True
        await self._serving

    async def _events(self, request: Request) -> Response:
        return StreamingResponse(
            self._frames(request.query_params.get("name")), media_type="text/event-stream"
        )

    async def _frames(self, wanted: str | None) -> AsyncIterator[bytes]:
        """Each frame is made when the last has gone out, so a slow browser builds up no backlog."""
        fleet, followed, sent = self.fleet, None, dict[str, int]()
        yield b"retry: 1000\n\n"
        while True:
            closing, shown = self._closing, fleet.shown()
            frame: dict[str, Any] = {
                "source": fleet.source,
                "trouble": fleet.trouble,
                "ignored": fleet.ignored,
                "closing": closing,
                "fleet": [controller.summary() for controller in shown],
            }
            chosen = next((it for it in shown if it.name == wanted or (not wanted and len(shown) == 1)), None)
            if chosen is not followed:
                followed, sent = chosen, {}
            if chosen:
                changed = [kind for kind, count in chosen.changes.items() if sent.get(kind) != count]
                frame["detail"] = {"name": chosen.name} | {
                    kind: chosen.history(model) for model, kind in KINDS.items() if kind in changed
                }
                sent = dict(chosen.changes)
            yield b"data: " + to_json(frame) + b"\n\n"
            if closing:
                return
            await asyncio.sleep(_FRAME_S)

    async def _stop_button(self, request: Request) -> Response:
        name = request.query_params.get("name", "")
        asked = [it for it in self.fleet.shown() if name in (it.name, EVERYONE)]
        if not asked and name != EVERYONE:
            return PlainTextResponse("no such controller\n", 404)
        for controller in asked:
            controller.stopping = controller.status.run if controller.status else None
        self._stop(name)
        return Response(status_code=202)

    async def _forget_button(self, request: Request) -> Response:
        controller = self.fleet.controllers.get(request.query_params.get("name", ""))
        if not controller or controller.state not in ENDED:
            return PlainTextResponse("no such ended run\n", 404)
        self._forget(controller.name)
        return Response(status_code=202)


def _listen(host: str, port: int | None) -> socket.socket:
    number = USUAL_PORT if port is None else port
    try:
        return socket.create_server((host, number), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, ValueError) as failure:
        code = getattr(failure, "errno", None)
        if code == errno.EADDRINUSE and port is None:
            return _listen(host, 0)
        causes = {errno.EADDRINUSE: "the port is in use", errno.EACCES: "the port needs privileges"}
        cause = causes.get(code or 0, "that is not an address of this machine")
        raise BadInput(f"cannot serve the page on {host!r:.80}, port {number}: {cause}") from None
