"""The page's server: static files, one stream of events, and the buttons."""

import asyncio
import contextlib
import errno
import mimetypes
import socket
from collections import Counter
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
from epochq.monitor.watched import WatchedRun
from epochq.telemetry.messages import KINDS
from epochq.telemetry.topics import EVERYONE

USUAL_PORT = 8765
_FRAME_S = 0.15
_STREAMS_EACH = 4  # a browser allows a server six connections, and one must be free for Stop

mimetypes.add_type("text/javascript", ".js")  # some Windows registries say text/plain, which browsers refuse


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program that the page is part of


class Site:
    """Serves from the moment it is made. With no `port`, it takes the usual one or else any that is free.

    `change(run, sensor, value)` asks for a setpoint, and returns why that is refused, if it knows.
    """

    def __init__(
        self,
        fleet: Fleet,
        stop: Callable[[WatchedRun | None], None],
        change: Callable[[WatchedRun, str, str], str],
        host: str,
        port: int | None,
        forget: Callable[[WatchedRun], None] = lambda _: None,
    ) -> None:
        self.fleet, self._stop, self._change, self._forget = fleet, stop, change, forget
        self._closing = False
        self._streams = Counter[str]()
        listener = _listen(host, port)
        self.port: int = listener.getsockname()[1]
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.port}/"
        routes = [
            Route("/events", self._events),
            Route("/stop", self._stop_button, methods=["POST"]),
            Route("/setpoint", self._set_button, methods=["POST"]),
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
        return StreamingResponse(self._stream(request), media_type="text/event-stream")

    async def _stream(self, request: Request) -> AsyncIterator[bytes]:
        """Each frame is made when the last has gone out, so a slow browser builds up no backlog."""
        browser = request.client.host if request.client else ""
        self._streams[browser] += 1
        surplus = self._streams[browser] > _STREAMS_EACH  # it gets one frame, and so polls
        try:
            for frame in self._frames(request.query_params.get("name", "")):
                yield b"retry: 500\ndata: " + to_json(frame) + b"\n\n"
                if frame["closing"] or surplus:
                    return
                await asyncio.sleep(_FRAME_S)
        finally:
            self._streams[browser] -= 1

    def _frames(self, wanted: str) -> Iterator[dict[str, Any]]:
        """`wanted` is NAME or NAME/RUN. Of that run, a frame carries the histories that have changed."""
        fleet, followed, sent = self.fleet, None, dict[type, int]()
        while True:
            frame = {"source": fleet.source, "trouble": fleet.trouble, "ignored": fleet.ignored}
            frame |= {"closing": self._closing, "fleet": fleet.rows()}
            shown = fleet.shown()
            fitting = [run for run in shown if wanted in (run.name, f"{run.name}/{run.run}")]
            if not wanted and len(shown) == 1:
                fitting = shown
            if followed not in fitting:
                followed, sent = next(iter(fitting), None), {}
            if followed:
                changed = [kind for kind, count in followed.changes.items() if sent.get(kind) != count]
                histories = {KINDS[kind]: followed.history(kind) for kind in changed}
                frame["detail"] = {"name": followed.name, "run": followed.run} | histories
                sent = dict(followed.changes)
            yield frame

    def _meant(self, request: Request) -> list[WatchedRun]:
        name, run = request.query_params.get("name", ""), request.query_params.get("run")
        return [it for it in self.fleet.named(name) if it.run == run or (it.listed and not run)]

    async def _stop_button(self, request: Request) -> Response:
        runs = [None] if request.query_params.get("name") == EVERYONE else self._meant(request)
        for run in runs:
            self._stop(run)
        return Response(status_code=202 if runs else 404)

    async def _set_button(self, request: Request) -> Response:
        runs, query = [run for run in self._meant(request) if run.live], request.query_params
        if len(runs) != 1:
            return PlainTextResponse("that is not one live run", 404)
        refusal = self._change(runs[0], query.get("sensor", ""), query.get("value", ""))
        return PlainTextResponse(refusal, 422 if refusal else 202)

    async def _forget_button(self, request: Request) -> Response:
        runs = [run for run in self._meant(request) if not run.live]
        for run in runs:
            self._forget(run)
        return Response(status_code=202 if runs else 404)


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
