"""The ways a link can go wrong. Each message is one line that names the place and the cause."""


class LinkError(Exception):
    """The link or the device failed. Trying again may help."""


class BadLink(LinkError):
    """The link is described wrongly, or the device is not the one expected. Trying again cannot help."""


class Denied(BadLink):
    """The broker's access list forbids a topic. The connection is still good."""


class Refused(LinkError):
    """The device answered, and said no."""


class EmergencyStop(Refused):
    """The device's emergency stop is latched."""


class NoWatchdog(Refused):
    """The device stays armed when the host falls silent."""


class Silence(LinkError):
    """Nothing answers in epochq's protocol."""

    def __init__(self, message: str, noise: bytes = b"") -> None:
        super().__init__(message)
        self.noise = noise
        """What came instead."""
