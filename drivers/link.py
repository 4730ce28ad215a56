"""A link carries bytes between a host and a device. It may lose them, and never makes the sender wait."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

DEFAULT_BAUD = 115_200

Received = Callable[[bytes], object]
Lost = Callable[[str], object]


class Link(ABC):
    """`str(link)` names it in messages. It can be opened again after `close`."""

    silence = "is it powered, and running the epochq firmware?"
    """What to suspect when nothing answers."""
    shared = False
    """Other hosts can reach the device meanwhile."""
    guarded = True
    """The rig itself has a watchdog."""
    left_running = False
    """The last stop could not be sent."""
    longest_stop_s = 2.0
    """How long to wait for a STOP to be acknowledged, before `force_stop`."""
    rejected = 0
    """Lines or messages that the link itself has dropped as garbage."""
    top_rate_hz = math.inf
    """The fastest tick that the rig's samples can serve."""

    @abstractmethod
    async def open(self, received: Received, lost: Lost, will: bytes = b"") -> None:
        """Connect, or raise `LinkError`. Both callbacks come from the event loop; `lost` gets the reason.

        A link that can will deliver `will` to the far end if this process dies.
        """

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Send now, or never: a command that waited in a queue would be old. Does not raise."""

    @abstractmethod
    async def close(self) -> None:
        """Harmless on a link that is not open."""

    async def force_stop(self) -> bool:
        """Stop the rig by other means than the protocol, and say whether that worked."""
        return False

    async def rouse(self) -> None:  # noqa: B027
        """Help a device to start. It runs beside the handshake, and is cancelled when that ends."""

    def listen(self, timeout_s: float) -> bool:
        """Block until bytes arrive and pass them on, which is quicker than the event loop. Say if any did."""
        return False

    def other_bauds(self) -> Iterator[int]:
        """Switch to each other likely speed in turn."""
        return iter(())
