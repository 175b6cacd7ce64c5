"""The daemon's keys at the top level of the configuration."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from connectors.broker import Broker, LocalPath


def address(text: str) -> tuple[str, int]:
    """The host and port of `host:port`. A port alone is on loopback."""
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise ValueError("the address to listen on must be HOST:PORT, such as 127.0.0.1:9877")
    return host.strip("[]") or "127.0.0.1", int(port)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Limits(Section):
    """What the daemon takes at most."""

    payload_bytes: int = Field(2**20, ge=64, le=2**20)
    """A larger message is rejected and counted."""
    assets: int = Field(2000, ge=1)
    """Assets that are not listed are refused, and counted, once the daemon has this many."""
    series: int = Field(200_000, ge=100)
    """Past this many series in a scrape, further assets export only their state and their counts."""
    buffer_bytes: int = Field(4 * 2**20, ge=2**12)
    """With this much received and not yet journalled, the daemon stops reading from the broker."""
    queued_samples: int = Field(4_000_000, ge=1000)
    """With this many samples waiting behind identifications, the daemon stops taking messages."""
    processes: int = Field(16, ge=0, le=16)
    """Extra processes under load, one to a core. A shard starts none unless this is set."""
    journal_bytes: int = Field(256 * 2**20, ge=2**16)
    """Checkpoints are brought forward to keep the journal below this size."""
    checkpoint_every: float = Field(300, gt=0, allow_inf_nan=False)
    """Seconds of an asset's messages that the journal holds before they go into its checkpoint."""
    events: int = Field(100_000, ge=10)
    """The event history keeps this many of the latest events."""


class Events(Section):
    """Where events are published."""

    topic: str = Field(pattern=r"^[^#+\x00]+$")
    """An MQTT topic, in which `{twin}` and `{asset}` stand for their names."""

    @model_validator(mode="before")
    @classmethod
    def _read_topic(cls, given: object) -> object:
        return {"topic": given} if isinstance(given, str) else given


class Logs(Section):
    """What the daemon writes to standard error."""

    format: Literal["text", "json"] = "text"
    """`json` writes one object a line."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe that is written."""


class Daemon(Section):
    broker: Broker = Broker()
    """The MQTT broker: a URL, or a mapping."""
    listen: str = "127.0.0.1:9877"
    """The address of `/metrics`, `/healthz`, `/readyz` and the status page."""
    state: LocalPath = Field(Path("state"), validate_default=True)
    """The folder of the journal, the checkpoints and the events."""
    stale_after: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Seconds of silence that make an asset `stale`. By default, five of its usual pauses, and 60 or more."""
    forget_after: float = Field(3600, ge=0, allow_inf_nan=False)
    """Seconds for which a stale asset's estimates are still exported."""
    events: Events | None = None
    """An MQTT topic to publish each event to, as JSON."""
    logs: Logs = Logs()
    """The format and level of the log."""
    limits: Limits = Limits()
    """What the daemon takes at most."""

    @field_validator("listen", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _check_address(cls, given: object) -> str:
        address(str(given))
        return str(given)
