"""What a deep check is asked, and what it found."""

from tpusystem.api.common import Culprit, Model, Timestamp

DEFAULT_SECONDS = 60
LONGEST_SECONDS = 24 * 3600
MOST_FAULTS = 16


class DeepCheckOrder(Model):
    request: str | None = None
    """The value of the `tpusystem.dev/deep-check` annotation that it answers. Absent if it was due."""
    seconds: int
    """How long every chip runs training steps."""
    time: Timestamp
    """When it began."""


class WrongChip(Model):
    host: Culprit
    """Its host."""
    chip: tuple[int, ...]
    """Its `[x, y, z]` in its slice. Empty if XLA's checker halted the host, which names no chip."""
    wrong_steps: int
    """How often its result differed from that of the other chips."""


class SlowLink(Model):
    hosts: tuple[Culprit, ...]
    """The hosts at its two ends."""
    chips: tuple[tuple[int, ...], ...]
    """The `[x, y, z]` of the chips at its two ends."""
    seconds: float
    """Its best time."""
    usual_seconds: float
    """The median of the links of its kind."""


class DeepCheck(Model):
    request: str | None = None
    """The last value of the `tpusystem.dev/deep-check` annotation that has been answered."""
    time: Timestamp
    """When it ended."""
    passed: bool
    """Whether it came to its end, and found nothing."""
    message: str
    """What it found, for people."""
    steps: int = 0
    """How many results of each chip were compared."""
    links: int = 0
    """How many links were timed."""
    sdc_checker: bool = False
    """Whether XLA's checker for silent data corruption was on. Only TPUs have it."""
    wrong_chips: tuple[WrongChip, ...] | None = None
    """Up to 16 chips whose results differed."""
    hosts_in_doubt: tuple[Culprit, ...] | None = None
    """Up to 16 hosts that may have a wrong chip that `wrongChips` does not name. If there are any, the check
    is repeated before the next run, wherever the system then is."""
    slow_links: tuple[SlowLink, ...] | None = None
    """Up to 16 links that were far slower than others of their kind."""


def seconds_in(request: str) -> int | None:
    number = request.partition(":")[2]
    is_number = number.isascii() and number.isdecimal()
    return min(max(int(number), 1), LONGEST_SECONDS) if is_number else None
