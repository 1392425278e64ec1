"""Turns the checksums of one call into events for the supervisor, once the devices have computed them."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

from tpusystem.model.observations import DETAIL_BYTES, Checksum, Role, pack_checksums
from tpusystem_agent.injected.findings import layouts
from tpusystem_agent.injected.findings.checksums import Reading, Started
from tpusystem_agent.injected.findings.plans import ArraySet, Entry
from tpusystem_agent.ipc import events

# Fewer numbers than this can be equal on several hosts by chance.
_FEWEST_IN_A_BATCH = 8
_MOST_DETAIL_CHARACTERS = 1 << 16

Readings = Mapping[Any, Reading]
"""One array's, by device."""


@dataclass
class PendingSample:
    call: int
    launch: int
    seconds: float = 0
    """What starting it has cost."""
    sets: list[tuple[ArraySet, list[dict[Any, Started]]]] = field(default_factory=list)
    batch: list[tuple[Entry, dict[Any, Started]]] = field(default_factory=list)
    input_of: Mapping[int, int] = field(default_factory=dict)

    def is_ready(self) -> bool:
        """A device works in order, so only the last of each set is asked."""
        last = [*(arrays[-1] for _, arrays in self.sets), *(started for _, started in self.batch)]
        return all(one.result.is_ready() for started in last for one in started.values())


class SampleReader:
    """It remembers what one function's earlier samples showed."""

    def __init__(self, key: str, function: str, compares_replicas: bool, finds_nans: bool) -> None:
        self._key, self._function = key, function
        self._compares_replicas, self._finds_nans = compares_replicas, finds_nans
        self._finite_inputs: set[int] = set()
        self._finite_at: dict[str, int] = {}
        self._last_batch: dict[str, tuple[int, ...]] = {}

    def read(self, sample: PendingSample) -> None:
        checksums: list[Checksum] = []
        details: dict[str, str] = {}
        for arrays, started in sample.sets:
            readings = list(map(read_each, started))
            if self._finds_nans:
                self._look_for_nans(sample, arrays, readings)
            if self._compares_replicas and arrays.layout.has_replicas:
                checksums += _checksums(arrays, readings, details)
                _send_names(arrays)
        batch = self._changed([(entry, read_each(started)) for entry, started in sample.batch])
        if checksums or batch:
            weight = sum(entry.kind.size for arrays, _ in sample.sets for entry in arrays.entries)
            listed = " ".join(f"{value}.{each}" for value, each in details.items())
            whole = listed if len(listed) <= _MOST_DETAIL_CHARACTERS else ""
            moment = self._key, self._function, sample.call, sample.launch
            events.send(events.Sampled(*moment, weight, pack_checksums(checksums), whole, *_described(batch)))

    def _look_for_nans(self, sample: PendingSample, arrays: ArraySet, readings: Sequence[Readings]) -> None:
        """Only what was finite counts, since a buffer may be filled with NaNs until it is used."""
        for entry, shards in zip(arrays.entries, readings, strict=True):
            has_nan = any(one.has_nan for one in shards.values())
            is_finite = not (has_nan or any(one.has_infinity for one in shards.values()))
            if arrays.role is Role.FIRST_STATE and is_finite:
                self._finite_inputs.add(entry.index)
            elif arrays.role is Role.STATE and is_finite:
                self._finite_at[entry.name] = sample.launch
            elif arrays.role is Role.STATE and (
                entry.name in self._finite_at or sample.input_of.get(entry.index) in self._finite_inputs
            ):
                launches = self._finite_at.get(entry.name, 0), sample.launch, sample.call
                event = events.NotFiniteSeen(self._function, entry.name, has_nan, *launches)
                events.send_once(event, key="state")

    def _changed(self, batch: Sequence[tuple[Entry, Readings]]) -> list[tuple[Entry, tuple[int, ...]]]:
        """A synthetic batch never changes, and positions or a constant are the same in every part."""
        changed = []
        for entry, shards in batch:
            parts = {place: shards[device] for device, place in entry.layout.places}
            content = tuple(parts[place].checksum for place in sorted(parts))
            before, self._last_batch[entry.name] = self._last_batch.get(entry.name), content
            varies = all(one.varies for one in parts.values()) or math.prod(entry.kind.shape) == 1
            if before not in (None, content) and varies and len(set(content)) >= min(len(content), 2):
                changed.append((entry, content))
        size = sum(math.prod(entry.kind.shape) * len(content) for entry, content in changed)
        return changed if size >= _FEWEST_IN_A_BATCH else []


def read_each(started: Mapping[Any, Started]) -> Readings:
    return {device: one.read() for device, one in started.items()}


def _checksums(arrays: ArraySet, readings: Sequence[Readings], details: dict[str, str]) -> Iterator[Checksum]:
    numbers = {device: number for number, device in enumerate(jax.local_devices())}
    devices: dict[tuple[int, tuple[int, ...]], int] = defaultdict(int)
    for device, place in arrays.layout.places:
        devices[place, tuple(shards[device].checksum for shards in readings)] |= 1 << numbers[device]
    for (place, each), mask in devices.items():
        value = layouts.digest(each)
        folded = b"".join((one % 65521).to_bytes(DETAIL_BYTES, "little") for one in each)
        details[value] = base64.b64encode(folded).decode()
        yield Checksum(arrays.key, str(place), value, mask)


def _send_names(arrays: ArraySet) -> None:
    if jax.process_index() == 0:
        names = "\n".join(entry.name for entry in arrays.entries)
        events.send_once(events.ArraysNamed(arrays.key, names), key=arrays.key)


def _described(batch: Sequence[tuple[Entry, tuple[int, ...]]]) -> tuple[str, int, str, str]:
    if not batch:
        return "", 0, "", ""
    largest = max((entry for entry, _ in batch), key=lambda entry: entry.kind.size)
    axis = next(at for at, size in enumerate(largest.shape) if size != largest.kind.shape[at])
    rows = largest.shape[axis]
    if largest.is_mapped and len(largest.shape) > axis + 1:
        rows *= largest.shape[axis + 1]
    places = [sorted({place for _, place in entry.layout.places}) for entry, _ in batch]
    return largest.name, rows, layouts.digest(places), layouts.digest([content for _, content in batch])
