"""Messages that wait for the broker. It is bounded: the oldest give way, and are counted."""

from collections import deque

from epochq.telemetry.topics import RETAINED

Message = tuple[str, str]
"""The last level of a topic, and the JSON."""

EVENTS = 4000
SAMPLES = 100


class Outbox:
    def __init__(self) -> None:
        self.dropped = 0
        self._newest: dict[str, str] = {}
        self._unsent: dict[str, str] = {}
        # Apart, so that samples do not push episodes out during a long outage.
        self._events: deque[Message] = deque()
        self._samples: deque[Message] = deque()

    def __len__(self) -> int:
        return len(self._unsent) + len(self._events) + len(self._samples)

    def put(self, kind: str, payload: str) -> None:
        if kind in RETAINED:
            self._newest[kind] = self._unsent[kind] = payload
        else:
            self._queue(kind).append((kind, payload))
            self._trim(EVENTS, SAMPLES)

    def take(self, most: int) -> list[Message]:
        """The present state goes before the backlog."""
        batch, self._unsent = list(self._unsent.items()), {}
        for queue in (self._events, self._samples):
            batch += [queue.popleft() for _ in range(min(most - len(batch), len(queue)))]
        return batch

    def put_back(self, unconfirmed: list[Message]) -> None:
        """The connection was lost. The next may find a broker that has forgotten what it retained."""
        self._unsent = dict(self._newest)
        for message in reversed(unconfirmed):
            if message[0] not in RETAINED:
                self._queue(message[0]).appendleft(message)
        self._trim(EVENTS, SAMPLES)

    def drop_backlog(self) -> None:
        self._trim(0, 0)

    def _queue(self, kind: str) -> deque[Message]:
        return self._samples if kind == "sample" else self._events

    def _trim(self, events: int, samples: int) -> None:
        for queue, limit in ((self._events, events), (self._samples, samples)):
            while len(queue) > limit:
                queue.popleft()
                self.dropped += 1
