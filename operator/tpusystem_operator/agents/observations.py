"""Bounds the observations in a report. A system's own programs could have written them."""

from dataclasses import is_dataclass

from tpusystem.model import observations as limits
from tpusystem.model.observations import Observations

_LONGEST_TEXT = 512
_LARGEST_NUMBER = 2**53
_LARGEST_LAUNCH = 2**31 - 1


def are_sound(seen: Observations) -> bool:
    samples, hosts = seen.samples, seen.accusation.hosts if seen.accusation else ()
    launches = [one.launch for one in (*samples, seen.not_finite) if one]
    return (
        len(samples) <= limits.MOST_FUNCTIONS * limits.MOST_SAMPLES_OF_A_FUNCTION
        and len(seen.folders) <= limits.MOST_FOLDERS
        and len(seen.devices) <= limits.MOST_DEVICES
        and len(seen.places) <= limits.MOST_PLACES
        and all(len(place) <= _LONGEST_TEXT and 0 <= share <= 1 for place, share in seen.places.items())
        and len(hosts) <= limits.MOST_ACCUSED
        and all(len(sample.checksums) <= limits.CHECKSUMS_LIMIT for sample in samples)
        and _characters(seen.details) <= limits.DETAILS_LIMIT
        and _characters(seen.names) <= limits.NAMES_LIMIT
        and max(launches, default=0) <= _LARGEST_LAUNCH
        and _is_small(seen)
    )


def _characters(texts: dict[str, str]) -> int:
    return sum(len(key) + len(text) for key, text in texts.items())


def _is_small(value: object) -> bool:
    """NaN fails the comparison."""
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    if isinstance(value, int | float):
        return 0 <= value <= _LARGEST_NUMBER
    if isinstance(value, tuple):
        return all(map(_is_small, value))
    if is_dataclass(value):
        return all(_is_small(item) for name, item in vars(value).items() if name != "checksums")
    return True
