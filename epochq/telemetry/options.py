"""The `[telemetry]` table."""

from pydantic import Field, field_validator

from epochq.controller.settings import Settings
from epochq.drivers.broker import parse_address
from epochq.drivers.errors import BadLink
from epochq.telemetry.topics import EVERYONE


class TelemetryOptions(Settings):
    url: str = ""
    """`mqtt[s]://HOST[:PORT][/NAME]`. Empty for no broker."""
    sample_hz: float = Field(10.0, ge=0, le=100)
    map: tuple[str, str] | None = None
    """The sensors across and up the value map."""
    remote_setpoints: bool = False
    """Whether the page and the broker may change an operation's setpoints."""
    watch_host: str = Field("127.0.0.1", min_length=1)
    watch_port: int | None = Field(None, ge=0, le=65535)

    @field_validator("url")
    @classmethod
    def _names_a_broker(cls, url: str) -> str:
        try:
            if url and parse_address(url).name == EVERYONE:
                raise ValueError(f"the name {EVERYONE} is kept for commands to every controller")
        except BadLink as bad:
            raise ValueError(str(bad)) from None
        return url
