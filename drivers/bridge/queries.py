"""A rig on a serial port that has to be asked for each sample.

Its replies are known by their order alone. Some devices, such as a TCLab, also answer each command with a
line that looks like a reading: an *echo*. So a sample is dropped whenever the order is in doubt:

1. if the device echoes, and a command went out before its last line came;
2. if it is the first after a query that was never answered in full;
3. if a line that nobody asked for follows it.
"""

from collections import deque
from collections.abc import Sequence
from time import perf_counter

from epochq import eventloop
from epochq.drivers.bridge.formats import Template
from epochq.drivers.bridge.lines import LinesRig
from epochq.drivers.bridge.orders import Orders
from epochq.drivers.bridge.pacing import Answers, Series
from epochq.drivers.errors import LinkError

_QUIET_S = 0.1
_LONGEST_FIRST_REPLY_S = 1.0
_SHORTEST_PATIENCE_S = 0.02
_MOST_ECHOES = 1000


class AnsweringRig(LinesRig):
    def __init__(self, orders: Orders) -> None:
        super().__init__(orders)
        sensors = [self._signals[name] for template in self._reads for name in template.names]
        self._answers = Answers(sensors, self._period_s)
        self._series = [self._answers]
        self._awaited: deque[Template] = deque()
        """The lines of the current sample that have yet to come."""
        self._numbers: list[float] = []
        self._asked_at = self._read_at = 0.0
        self._deadline: float | None = None
        """For the replies to the last query, while any is missing. No other is sent meanwhile."""
        self._to_pass_over = 0
        """Echoes and distrusted replies that are on their way."""
        self._echoes = self._in_doubt = self._may_retract = self._asked_this_tick = False
        self._alarm: eventloop.Alarm | None = None

    async def close(self) -> bool:
        self._cancel_query()
        return await super().close()

    async def _make_contact(self) -> None:
        """Once it answers at all, and has fallen quiet, its answer to a stop shows whether it echoes."""
        await super()._make_contact()
        patience_s = _QUIET_S + 3 * max(self._answers.reply_times)
        await self._pass_over_replies(patience_s)
        while self._answers:
            self._answers.retract()
        self._send_stop()
        self._echoes = await self._pass_over_replies(patience_s)
        self._ask()

    async def _greet(self) -> None:
        await super()._greet()
        await self._pass_over_replies(_QUIET_S)
        self._ask()

    async def _pass_over_replies(self, seconds: float) -> bool:
        """Ask nothing for that long, and say whether anything came that looks like a reading."""
        self._cancel_query()
        self._awaited.clear()
        self._to_pass_over = _MOST_ECHOES
        await eventloop.sleep(seconds)
        came = self._to_pass_over < _MOST_ECHOES
        self._forget_replies()
        return came

    def _read(self) -> list[float]:
        self._read_at = perf_counter()
        return super()._read()

    def _drive(self, values: Sequence[float]) -> None:
        super()._drive(values)
        if self._asked_this_tick:  # the read before a command was a tick's, and times the next query
            self._asked_this_tick = False
            self._ask_in(self._read_at + self._period_s - self._answers.longest_gap_s - perf_counter())

    def _send(self, lines: Sequence[bytes]) -> None:
        super()._send(lines)
        self._may_retract = False
        if self._echoes:
            self._give_up_if_overdue()
            # Rule 1: were the reply lost, the echo would pass for it.
            self._to_pass_over += len(self._awaited) + len(lines)
            self._awaited.clear()

    def _ask(self) -> None:
        self._give_up_if_overdue()
        if self._deadline is None:
            self._awaited, self._numbers, self._asked_at = deque(self._reads), [], perf_counter()
            patience_s = 3 * max(self._answers.reply_times, default=_LONGEST_FIRST_REPLY_S)
            self._deadline = self._asked_at + max(_SHORTEST_PATIENCE_S, patience_s)
            super()._send([line.encode() for line in self.orders.query])
        self._asked_this_tick = True
        at_rest_s = max(self._answers.longest_gap_s, self._period_s / 4)
        self._ask_in(at_rest_s if self._in_force is None else 1.5 * self._period_s)

    def _give_up_if_overdue(self) -> None:
        if self._deadline is not None and perf_counter() >= self._deadline:
            self._forget_replies()
            # Rule 2: if they are only late, they will answer the next query, each in the wrong place.
            self._in_doubt = self._echoes or len(self._reads) > 1

    def _forget_replies(self) -> None:
        self._awaited.clear()
        self._to_pass_over, self._deadline = 0, None

    def _ask_in(self, seconds: float) -> None:
        self._cancel_query()
        if seconds > 0:
            self._alarm = eventloop.Alarm(perf_counter() + seconds, self._ask)
        else:
            self._ask()

    def _cancel_query(self) -> None:
        if self._alarm:
            self._alarm.cancel()

    def _take(self, line: bytes, now: float) -> bool:
        if all(template.parse(line) is None for template in self._reads):
            return False
        if self._to_pass_over:
            self._to_pass_over -= 1
            if not (self._to_pass_over or self._awaited):
                self._deadline = None
            return True
        if not self._awaited:
            if self._may_retract:  # rule 3
                self._may_retract = False
                self._answers.retract()
            return False
        if (numbers := self._awaited[0].parse(line)) is None:
            return False
        self._awaited.popleft()
        self._numbers += numbers
        if not self._awaited:
            self._deadline = None
            self._answers.reply_times.append(now - self._asked_at)
            self._may_retract = not self._in_doubt and self._answers.add(self._numbers, now)
            self._in_doubt = False
        return True

    def _explain_absence(self, series: Series) -> LinkError:
        queries = " and ".join(map(repr, self.orders.query))
        silence = (
            f"the device does not answer {queries}; is it powered, and are link.baud and link.newline right?"
        )
        return self._mismatch(self._reads, silence)
