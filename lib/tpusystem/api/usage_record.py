"""A namespace's lasting record of chip time, which the operator keeps in a ConfigMap.

It is stored for good, so fields are only ever added, each with a default.
"""

import base64
import gzip
import io
import zlib
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from tpusystem.api.common import Model
from tpusystem.api.usage import AttemptRecord

CONFIG_MAP = "tpusystem-usage"
KEY = "usage.json.gz"
MERGED = "(merged)"
"""Replaces a name that was dropped to keep the record small."""
REFRESH_SECONDS = 300
"""While chips are held, the operator writes the record at least this often."""

_LARGEST_JSON = 4 << 20


class Span(NamedTuple):
    """Chip-seconds, spread evenly between two Unix times."""

    start: float
    end: float
    running: float = 0
    lost: float = 0
    idle: float = 0
    spare: float = 0
    checkpointing: float = 0
    repeated: float = 0
    unknown: float = 0

    @property
    def amounts(self) -> Sequence[float]:
        return self[2:]

    def after(self, time: float) -> "Span":
        if time <= self.start:
            return self
        if time >= self.end:
            return Span(time, time)
        share = (self.end - time) / (self.end - self.start)
        return Span(time, self.end, *(amount * share for amount in self.amounts))

    def joined(self, other: "Span") -> "Span":
        sums = (mine + its for mine, its in zip(self.amounts, other.amounts, strict=True))
        return Span(min(self.start, other.start), max(self.end, other.end), *sums).rounded()

    def rounded(self) -> "Span":
        return Span(*(round(number, 3) for number in self))


class UsageSource(str, Enum):
    RUN = "Run"
    NO_RUN = "NoRun"
    UNKNOWN_RUN = "UnknownRun"
    """The system had a run, which was deleted before it was recorded."""


class Account(Model):
    """The attributes by which chip time can be grouped."""

    source: UsageSource
    system: str
    accelerator: str
    owner: str | None = None
    labels: dict[str, str] = {}
    """The run's, over the system's."""
    simulated: bool = False
    merged: bool = False
    """True when labels were dropped, to keep the record small."""

    @property
    def key(self) -> tuple[object, ...]:
        return tuple(frozenset(one.items()) if isinstance(one, dict) else one for one in vars(self).values())


class UsageEntry(Model):
    account: Account
    spans: tuple[Span, ...]


class OpenAttempt(Model):
    """A running attempt. It becomes an entry only when it ends, because only then is its lost time known."""

    run_uid: str
    account: Account
    attempt: AttemptRecord


class Reading(Model):
    """The totals in a system's status at the last count. The next count adds what they have grown by."""

    chips: int
    totals: Span


class UsageRecord(Model):
    until: float = 0
    """All time before this has been counted, and is never counted again."""
    entries: tuple[UsageEntry, ...] = ()
    open_attempts: tuple[OpenAttempt, ...] = ()
    readings: dict[str, Reading] = {}
    """By the system's UID."""

    def to_json(self) -> bytes:
        return self.model_dump_json(by_alias=True, exclude_defaults=True).encode()


class UnreadableRecord(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"The ConfigMap {CONFIG_MAP} is not as the operator writes it. Restore it from a backup, or "
            "delete it to start again from the runs and systems that exist."
        )


def binary_data(record: UsageRecord) -> dict[str, str]:
    if len(text := record.to_json()) > _LARGEST_JSON:
        raise ValueError("The labels of the runs in progress are too large for the usage record.")
    return {KEY: base64.b64encode(gzip.compress(text, compresslevel=4, mtime=0)).decode()}


def read_record(config_map: Mapping[str, Any] | None) -> UsageRecord:
    if config_map is None:
        return UsageRecord()
    try:
        with gzip.open(io.BytesIO(base64.b64decode(config_map["binaryData"][KEY]))) as file:
            return UsageRecord.model_validate_json(file.read(_LARGEST_JSON))
    except (KeyError, ValueError, OSError, EOFError, zlib.error):
        raise UnreadableRecord from None
