"""Who controls the device, and when it may move.

    open -> hold -> check the watchdog -> (measure -> arm -> drive -> stop, and hold again)... -> leave

A device is armed to move for one reset and one episode at a time, under a short watchdog. In between, on a
link that other hosts can reach, it is *held*: armed but never commanded, so that its outputs stay off and
nobody else can arm it. Nothing moves then, so that watchdog is long, and outlasts a blocked event loop.
"""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Awaitable
from time import perf_counter, process_time, thread_time
from typing import Self

from epochq import eventloop
from epochq.drivers import device, protocol
from epochq.drivers.errors import EmergencyStop, LinkError, NoWatchdog, Refused
from epochq.drivers.link import Link
from epochq.drivers.protocol import Sample, Welcome
from epochq.drivers.requester import CONNECT_S, Requester, tries
from epochq.drivers.timing import FEEDS_PER_WATCHDOG, SHORTEST_WATCHDOG_S, usual, watchdog_for

_HOLD_WATCHDOG_S = 10.0
_HOLD_POLL_S = 0.05
_EAVESDROP_S = 0.15
_ESTOP_RETRY_S = 0.02
_COURTESY_S = 0.5
_ARM_TRIES = 10
_FIRST_PROBES, _LATER_PROBES, _MOST_PROBES = 8, 3, 32
_PROBING_S = 0.02
_WATCHDOG_SLACK = 1.25
_SLOWEST_CLOCK = 10  # a simulated board on a busy computer falls behind real time
_CAUSES = {
    device.BOOTED: "the device rebooted",
    device.STOPPED: "the device was stopped",
    device.WATCHDOG: "the device's watchdog stopped it, as no command reached it in time",
    device.BAD_COMMAND: "the device refused a command's values",
    device.LINK_LOST: "the device lost its link",
}


class Conversation(Requester):
    """`async with` opens it and leaves it. Without `watchdog_s`, `measure` fits one to the link."""

    def __init__(self, link: Link, watchdog_s: float | None = None, connect_s: float = CONNECT_S) -> None:
        super().__init__(link, connect_s)
        self.watchdog_s = watchdog_s or SHORTEST_WATCHDOG_S
        self._fits_watchdog = watchdog_s is None
        self._probes: deque[float] = deque(maxlen=_MOST_PROBES)
        self._usual_s = 0.0
        self._armed_by: int | None = None
        """Our host id when we armed the device to move, until it is seen to have stopped."""
        self._stop_request: int | None = None
        self._checked_boot: int | None = None
        """The boot id of the device whose watchdog was seen to work."""
        self._holds = False
        self._keeper: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(LinkError):  # `leave` raises it
            await self.stop()
        await self.leave()

    @property
    def may_be_moving(self) -> bool:
        return self._armed_by is not None

    async def hold(self) -> None:
        """See that the outputs are off, and keep other hosts out until `leave`."""
        await self.stop_polling()
        await self._take_hold()
        self._start_polling()

    async def while_held(self, waiting: Awaitable[None]) -> None:
        """Await that, unless the device is latched or taken first."""
        task = asyncio.ensure_future(waiting)
        try:
            await asyncio.wait(filter(None, [task, self._keeper]), return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        await self.stop_polling()
        await task

    async def stop_polling(self) -> None:
        """Call before making requests of a held device. Raises if it was latched or taken meanwhile."""
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.cancel()
            await asyncio.wait([keeper])
            if not keeper.cancelled():
                keeper.result()

    async def measure(self, period_s: float) -> float:
        """Return the usual round trip, and fit the watchdog to the link."""
        await self.stop_polling()
        fewest, until = _LATER_PROBES if self._probes else _FIRST_PROBES, perf_counter() + _PROBING_S
        trips: list[float] = []
        undisturbed: list[float] = []
        while len(trips) < fewest or (len(trips) < _MOST_PROBES and perf_counter() < until):
            others_s = process_time() - thread_time()
            await self.sample()
            trips.append(self._round_trip_s)
            # A trip that another thread worked through, such as the sweep's, may have waited for the GIL.
            if process_time() - thread_time() - others_s < self._round_trip_s / 2:
                undisturbed.append(self._round_trip_s)
        if len(undisturbed) >= 2 or not self._probes:
            trips = undisturbed if len(undisturbed) >= 2 else trips
            self._probes += trips
            self._usual_s = usual(trips)
        fitted_s = watchdog_for(self._probes, period_s)
        # A little spare is kept, so that the figure does not change with every episode.
        spare = fitted_s > SHORTEST_WATCHDOG_S and fitted_s < self.watchdog_s < 1.5 * fitted_s
        if self._fits_watchdog and not spare:
            self.watchdog_s = fitted_s
        return self._usual_s

    async def check_watchdog(self) -> None:
        """Arm the device with its outputs off, fall silent, and see it disarm. Once for each of its boots."""
        await self.stop_polling()
        if self._checked_boot == self.welcome.boot:
            return
        if not self._probes:
            await self.measure(math.inf)
        watchdog_s = min(self.watchdog_s, watchdog_for(self._probes, math.inf))
        await self._claim(watchdog_s, to_move=True)
        armed, armed_at = await self.hello(), perf_counter()
        await eventloop.sleep(watchdog_s)
        while (latest := await self.hello()).state == device.ARMED:  # HELLO does not feed it
            by_its_clock_s = ((latest.time_us - armed.time_us) & device.WRAP) / 1e6
            by_ours_s = (perf_counter() - armed_at) / _SLOWEST_CLOCK
            if max(by_its_clock_s, by_ours_s) > _WATCHDOG_SLACK * watchdog_s:
                with contextlib.suppress(LinkError):
                    await self.request(device.STOP)
                self._armed_by = None  # it was given no command
                raise NoWatchdog(
                    f"{self.link}: the device stayed armed past its {watchdog_s * 1000:.0f} ms watchdog, "
                    "so nothing would stop it if this host failed; fix the watchdog in its firmware"
                )
            await eventloop.sleep(watchdog_s / 10)
        self._armed_by = None
        if latest.boot != armed.boot:
            raise LinkError(f"{self.link}: {_CAUSES[device.BOOTED]}")
        self._checked_boot = latest.boot

    async def arm(self) -> Sample:
        """Take control. From now on, a request must reach the device well within each `watchdog_s`."""
        await self.check_watchdog()
        await self._claim(self.watchdog_s, to_move=True)
        self.require_armed(sample := await self.sample())
        return sample

    def require_armed(self, sample: Sample) -> None:
        """Raise, with the reason, unless the sample shows that we still control the device."""
        if sample.state == device.SAFE:
            raise LinkError(f"{self.link}: {_CAUSES.get(sample.cause, 'the device stopped itself')}")
        if sample.state > device.RUNNING:
            raise self._refusal(sample.state)

    def halt(self) -> None:
        """Begin a `stop`, without waiting."""
        if self._armed_by == self._host and self._stop_request is None:
            self._stop_request = self.send(device.STOP)
            if self._holds:  # on the STOP's heels, so that no other host gets in between
                self.send(device.ARM, protocol.ticket(self.welcome, _HOLD_WATCHDOG_S))

    async def stop(self) -> None:
        """Turn the outputs off. Raises unless the device confirms that; its watchdog is then all there is."""
        if not self.may_be_moving:
            return
        if asyncio.get_running_loop() is not self._loop:
            self.send(device.STOP)  # from another thread, as our own is blocked: no reply would be read
            return
        await self._confirm_stop()
        if self._holds:
            with contextlib.suppress(LinkError, TimeoutError):  # the keeper tries again
                async with asyncio.timeout(_COURTESY_S):
                    await self._take_hold()
            self._start_polling()

    async def leave(self) -> None:
        """Let go of the device and close the link. Raises if the last `stop` was never confirmed."""
        try:
            with contextlib.suppress(LinkError):
                await self.stop_polling()
            with contextlib.suppress(LinkError):
                if self._holds:
                    await self._ask(device.STOP, b"", _COURTESY_S, self._retry_s())
        finally:
            self._holds = False
            await self.close()
        if self.may_be_moving or self.link.left_running:
            raise self._unconfirmed()

    async def emergency_stop(self) -> None:
        """Latch the device, whoever controls it."""
        answered = await self._ask(device.ESTOP, b"", self._patience_s(), _ESTOP_RETRY_S)
        if not answered or self.latest.state != device.LATCHED:
            raise LinkError(f"{self.link}: the device did not acknowledge the emergency stop; cut its power")

    async def release(self) -> None:
        """Unlatch the device, leaving it safe."""
        for _ in range(3):
            if (await self.hello()).state != device.LATCHED:
                return
            await self.request(device.RELEASE, protocol.ticket(self.welcome, self._patience_s()))
        if (await self.hello()).state == device.LATCHED:
            raise EmergencyStop(f"{self.link}: the device's stop button is still down")

    async def _confirm_stop(self) -> None:
        """Only STOP is repeated: any other request would feed the watchdog of a device that missed it."""
        self.halt()
        number, self._stop_request = self._stop_request, None
        if number is None or self._armed_by != self._host:  # it knows us by an earlier connection's id
            raise self._unconfirmed()
        # A repeat would also undo the hold, so there the first reply is given longer.
        retry_s = self._retry_s() / 2
        wait_s = max(retry_s, min(self.watchdog_s / 3, 0.25)) if self._holds else retry_s
        with contextlib.suppress(LinkError):
            for _ in tries(min(self._patience_s(), self.link.longest_stop_s), retry_s):
                heard = await self.wait(number, wait_s)
                answered = heard and not device.newer(number, self.latest.number)
                if answered and self.latest.state not in (device.RESETTING, device.RUNNING):
                    self._armed_by = None
                    return
                again, wait_s = self.send(device.STOP), retry_s
                number = again if heard else number
        if not await self.link.force_stop():
            raise self._unconfirmed()
        self._armed_by = None

    async def _take_hold(self) -> None:
        if self.link.shared:
            await self._claim(_HOLD_WATCHDOG_S, to_move=False)
            self._holds = True
        else:
            await self._await_vacancy()

    def _start_polling(self) -> None:
        if self._holds:
            self._keeper = asyncio.create_task(self._keep_hold())

    async def _keep_hold(self) -> None:
        """Outlasts a rig that is switched off while it is put back, and a broker that restarts."""
        while True:
            await eventloop.sleep(max(_HOLD_POLL_S, self._round_trip_s))
            try:
                if self.failure:
                    await self.reopen()
                if (await self.sample()).state != device.ARMED:
                    await self._take_hold()
            except Refused:
                raise
            except LinkError:
                pass

    async def _claim(self, watchdog_s: float, *, to_move: bool) -> None:
        for _ in range(_ARM_TRIES):
            before = await self._await_vacancy()
            held = before.state != device.SAFE
            if held and not to_move:
                return
            if held:
                self.send(device.STOP)  # only a new ARM can set another watchdog
            self._armed_by = self._host if to_move else None
            reply = await self.request(device.ARM, protocol.ticket(before, watchdog_s))
            armed = reply.state == device.ARMED
            # Had that STOP been lost, the device would be armed too, but with the hold's long watchdog.
            if armed and (not self.link.shared or (await self.hello()).turn != before.turn):
                return
            self._armed_by = None
        if held:
            raise LinkError(f"{self.link}: the device does not acknowledge STOP")
        raise LinkError(
            f"{self.link}: the device would not arm; is the link slower than its "
            f"{watchdog_s * 1000:.0f} ms watchdog? See link.watchdog_s"
        )

    async def _await_vacancy(self) -> Welcome:
        """Until the device is safe, or held by us. An owner that has died is outwaited."""
        if self._armed_by == self._host:
            await self._confirm_stop()
        first = latest = await self.hello()
        began, overheard = perf_counter(), self.overheard
        # A newcomer listens first, in case it has come upon the moment between another's STOP and ARM.
        listen_s = _EAVESDROP_S if self.link.shared and not self._holds else 0.0
        while latest.state != device.LATCHED:
            waited_s = perf_counter() - began
            if self.overheard != overheard or (latest.boot == first.boot and latest.turn != first.turn):
                break
            if latest.state in (device.SAFE, device.ARMED) and waited_s >= listen_s:
                self._armed_by = self._stop_request = None
                return latest
            if waited_s > max(_HOLD_WATCHDOG_S, self.watchdog_s) + _COURTESY_S:
                break
            await eventloop.sleep(0.02)
            latest = await self.hello()
        raise self._refusal(latest.state)

    def _retry_s(self) -> float:
        feed_s = self.watchdog_s / FEEDS_PER_WATCHDOG
        return min(super()._retry_s(), feed_s) if self.may_be_moving else super()._retry_s()

    def _patience_s(self) -> float:
        return max(super()._patience_s(), min(self.watchdog_s, _HOLD_WATCHDOG_S))

    def _refusal(self, state: int) -> Refused:
        if state == device.LATCHED and not self.link.guarded:
            return EmergencyStop(f"{self.link}: the stop button was pressed")
        if state == device.LATCHED:
            return EmergencyStop(
                f"{self.link}: the emergency stop is latched; when all is clear, "
                f"run `epochq estop --release --link {self.link}`"
            )
        return Refused(f"{self.link}: the device is armed by another controller")

    def _unconfirmed(self) -> LinkError:
        if not self.link.guarded:
            return LinkError(f"{self.link}: the stop could not be sent, so the rig may still be running")
        return LinkError(
            f"{self.link}: the device did not acknowledge STOP; its watchdog should have stopped it within "
            f"{self.watchdog_s * 1000:.0f} ms, but check the machine"
        )
