"""Finds the devices whose checksums differ from those of their replicas, and the array in which they do."""

import base64
import binascii
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tpusystem.model.observations import DETAIL_BYTES, MOST_DEVICES, unpack_checksums, unpack_names
from tpusystem_operator.decisions.findings.common import observed
from tpusystem_operator.decisions.findings.moments import Moment
from tpusystem_operator.decisions.state.workers import WorkerState

Device = tuple[int, int]
"""A worker's rank, and the device's number on that host."""
Group = tuple[str, str]
"""A set of arrays and a part of it, which several devices hold."""
Holders = dict[str, list[tuple[int, int]]]
"""By a checksum's value: the ranks that have it, each with its mask of devices."""


@dataclass(frozen=True)
class Difference:
    group: Group
    holders: Holders

    @property
    def odd_devices(self) -> set[Device]:
        """Those outside the majority, or all if there is none."""
        sides = sorted((set(_devices(some)) for some in self.holders.values()), key=len)
        has_majority = 2 * len(sides[-1]) > sum(map(len, sides))
        return set().union(*sides[: -1 if has_majority else None])

    @property
    def is_a_tie(self) -> bool:
        return len(self.holders) == 2 and self.odd_devices == _compared(self.holders)


def groups_in(moment: Moment) -> dict[Group, Holders]:
    # With plain data parallelism all hosts send the same text, which is then read once.
    alike = defaultdict(list)
    for rank, sample in moment.samples:
        alike[sample.checksums].append(rank)
    groups: dict[Group, Holders] = defaultdict(lambda: defaultdict(list))
    for text, ranks in alike.items():
        for one in unpack_checksums(text):
            groups[one.arrays, one.place][one.value] += [(rank, one.devices) for rank in ranks]
    return groups


def find(moment: Moment) -> list[Difference]:
    return [Difference(group, holders) for group, holders in groups_in(moment).items() if len(holders) > 1]


def has_agreed(moment: Moment, group: Group, devices: set[Device]) -> bool:
    """Whether these devices were compared with others at that moment, and all were alike."""
    holders = groups_in(moment).get(group, {})
    compared = _compared(holders)
    return len(holders) == 1 and len(compared) > 1 and devices <= compared


def with_more_replicas(difference: Difference, moments: Sequence[Moment]) -> Difference | None:
    """The same group at the first of these moments that compared more of its replicas.

    Hosts sample at different rates, so a moment may lack some.
    """
    compared = _compared(difference.holders)
    others = (groups_in(moment).get(difference.group, {}) for moment in moments)
    return next((Difference(difference.group, one) for one in others if _compared(one) > compared), None)


def odd_devices(difference: Difference, later: Sequence[Moment]) -> set[Device]:
    """A difference in the state lasts, so a later sample of more replicas can break a tie."""
    odd = difference.odd_devices
    fuller = with_more_replicas(difference, later) if difference.is_a_tie else None
    return fuller.odd_devices if fuller and set() < fuller.odd_devices < odd else odd


def arrays_in(workers: Sequence[WorkerState], difference: Difference) -> list[str]:
    """The names of those that differ. It is empty if the reports lack the details."""
    key = difference.group[0]
    names = unpack_names(next((one[key] for w in workers if key in (one := observed(w).names)), ""))
    if len(names) == 1:
        return list(filter(None, names))
    known = (observed(workers[some[0][0]]).details.get(value) for value, some in difference.holders.items())
    try:
        first, *others = (base64.b64decode(text) for text in known if text)
    except (binascii.Error, ValueError):
        return []
    spans = (slice(DETAIL_BYTES * at, DETAIL_BYTES * (at + 1)) for at in range(len(names)))
    pairs = zip(names, spans, strict=True)
    return [name for name, span in pairs if any(other[span] != first[span] for other in others[:8])]


def _compared(holders: Holders) -> set[Device]:
    return {device for some in holders.values() for device in _devices(some)}


def _devices(holders: Sequence[tuple[int, int]]) -> Iterator[Device]:
    return ((rank, number) for rank, mask in holders for number in range(MOST_DEVICES) if mask >> number & 1)
