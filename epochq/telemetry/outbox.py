"""Messages that wait for the broker. It is bounded: the oldest give way, and are counted."""

from collections import deque

from epochq.telemetry.topics import RETAINED

Entry = tuple[str, str]
"""The last level of a topic, and the JSON."""

EVENTS = 4000
SAMPLES = 100


class Outbox:
    def __init__(self) -> None:
        self.dropped = 0
        self._newest: dict[str, str] = {}
        self._unsent: dict[str, str] = {}
        self._taken: list[Entry] = []
        # Apart, so that samples do not push episodes out during a long outage.
        self._events: deque[Entry] = deque()
        self._samples: deque[Entry] = deque()

    def __len__(self) -> int:
        return len(self._unsent) + len(self._events) + len(self._samples) + len(self._taken)

    def put(self, kind: str, payload: str) -> None:
        if kind in RETAINED:
            self._newest[kind] = self._unsent[kind] = payload
        else:
            self._queue(kind).append((kind, payload))
            self._trim(EVENTS, SAMPLES)

    def take(self, most: int) -> list[Entry]:
        """The present state goes before the backlog."""
        batch, self._unsent = list(self._unsent.items()), {}
        for queue in (self._events, self._samples):
            batch += [queue.popleft() for _ in range(min(most - len(batch), len(queue)))]
        self._taken += batch
        return batch

    def confirm(self, entry: Entry) -> None:
        if entry in self._taken:
            self._taken.remove(entry)

    def put_back(self) -> None:
        """The connection was lost. The next may find a broker that has forgotten what it retained."""
        self._unsent = dict(self._newest)
        while self._taken:
            kind, payload = self._taken.pop()
            if kind not in RETAINED:
                self._queue(kind).appendleft((kind, payload))
        self._trim(EVENTS, SAMPLES)

    def drop_backlog(self) -> None:
        self._trim(0, 0)

    def _queue(self, kind: str) -> deque[Entry]:
        return self._samples if kind == "sample" else self._events

    def _trim(self, events: int, samples: int) -> None:
        for queue, limit in ((self._events, events), (self._samples, samples)):
            while len(queue) > limit:
                queue.popleft()
                self.dropped += 1
