"""Messages that the broker has yet to confirm. It is bounded: the oldest give way, and are counted."""

import contextlib
from collections import deque
from itertools import chain, islice
from typing import NamedTuple

from epochq.telemetry.topics import RETAINED

EVENTS = 4000
SAMPLES = 100


class Entry(NamedTuple):
    kind: str
    payload: str


class Outbox:
    def __init__(self) -> None:
        self.dropped = 0
        self._newest: dict[str, Entry] = {}
        # The present state goes before the backlog. Samples are apart, so that they push no episode out.
        self._queues = {kind: deque[Entry](maxlen=1) for kind in RETAINED}
        self._queues |= {"event": deque(maxlen=EVENTS), "sample": deque(maxlen=SAMPLES)}

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def put(self, kind: str, payload: str) -> None:
        queue, entry = self._queue(kind), Entry(kind, payload)
        if kind in RETAINED:
            self._newest[kind] = entry
        else:
            self.dropped += len(queue) == queue.maxlen
        queue.append(entry)

    def first(self, most: int) -> list[Entry]:
        return list(islice(chain(*self._queues.values()), most))

    def confirm(self, entry: Entry) -> None:
        with contextlib.suppress(ValueError):  # it gave way while it was being sent
            self._queue(entry.kind).remove(entry)

    def repeat_retained(self) -> None:
        """For a broker that may have restarted."""
        for kind, entry in self._newest.items():
            self._queues[kind].append(entry)

    def drop_backlog(self) -> None:
        for kind in ("event", "sample"):
            self.dropped += len(self._queues[kind])
            self._queues[kind].clear()

    def _queue(self, kind: str) -> deque[Entry]:
        return self._queues.get(kind, self._queues["event"])
