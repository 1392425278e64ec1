"""Follows the calls of one of the program's functions, and starts a sample at some of them."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import jax

from tpusystem.model.findings import FindingReason
from tpusystem.model.observations import EARLY_CALLS, Role
from tpusystem_agent.injected.findings import layouts, plans, samples
from tpusystem_agent.injected.findings.checksums import Checksums, Shards, Started
from tpusystem_agent.injected.findings.losses import Losses
from tpusystem_agent.injected.findings.plans import ArraySet, Entry, InputPlan, OutputPlan, Signature, Tier
from tpusystem_agent.injected.findings.samples import PendingSample, SampleReader
from tpusystem_agent.injected.findings.schedule import Schedule
from tpusystem_agent.ipc import events

_KEPT_BYTES = 64 << 10
"""Outputs up to this size are kept for a last sample. Larger ones must go when the program drops them."""
_MOST_PENDING = 2 * EARLY_CALLS
_SKIPS_UNTIL_A_WARNING = 8
_PATIENCE_SECONDS = 5
# Cautious figures, from which a sample's time on the devices is estimated.
_BYTES_PER_SECOND = {"cpu": 5e8}
_BYTES_PER_SECOND_ON_CHIPS = 1e11


class Variant:
    """One of the function's executables. It has several if it is called with several shapes."""

    def __init__(self, signature: Signature, inputs: InputPlan) -> None:
        self.signature = signature
        self.inputs = inputs
        self.outputs: OutputPlan | None = None


class WatchedFunction:
    def __init__(
        self,
        signature: Signature,
        ignored: Collection[str],
        checksums: Checksums,
        shards_of: Callable[[Any], Shards],
    ) -> None:
        self._compares_replicas = FindingReason.REPLICAS_DIFFER.value not in ignored
        self._compares_batches = FindingReason.SAME_DATA.value not in ignored
        self._finds_nans = FindingReason.NOT_FINITE.value not in ignored
        self._checksums = checksums
        self._shards_of = shards_of
        self._schedule = Schedule(time.monotonic())
        self._losses = Losses(signature.name, shards_of)
        key = layouts.digest(signature.source)
        self._reader = SampleReader(key, signature.name, self._compares_replicas, self._finds_nans)
        self._pending: deque[PendingSample] = deque()
        self._latest: tuple[int, Variant, Sequence[Any]] | None = None
        self._replicas_under_pmap: set[int] = set()
        self._skips = 0

    def count_call(self) -> bool:
        """Returns whether the call is to be sampled."""
        return self._schedule.count_call(time.monotonic()) and len(self._pending) < _MOST_PENDING

    def keep(self, launch: int, variant: Variant, outputs: Sequence[Any]) -> None:
        """Every step pays for this."""
        if variant.outputs is None:
            variant.outputs = OutputPlan(variant.signature, outputs, variant.inputs)
            variant.outputs.treat_as_replicas(self._replicas_under_pmap)
        if self._finds_nans and (losses := variant.outputs.losses):
            moment = launch, self._schedule.calls
            self._losses.launches.append((moment, [(name, outputs[index]) for index, name in losses]))
        self._latest = (launch, variant, outputs) if variant.outputs.size <= _KEPT_BYTES else None

    def sample_inputs(self, launch: int, variant: Variant, arguments: Sequence[Any]) -> PendingSample:
        """`arguments` are the leaves of the call's. Those that are already donated are passed over."""
        sample, plan = PendingSample(self._schedule.calls, launch), variant.inputs
        arrays = list(filter(plans.is_array, arguments))
        if len(arrays) != plan.count:
            return sample
        if sample.call == 1 and (self._compares_replicas or self._finds_nans):
            self._sample_the_first_state(sample, variant, arrays)
        # What is called once, as to initialize, is not worth compiling for.
        elif self._compares_batches and plan.batch:
            started = self._start(sample, plan.batch, arrays, compile_at_once=True)
            sample.batch = list(zip(plan.batch, started, strict=False))
        if self._compares_replicas:
            self._sample_sets(sample, plan.other_sets, arrays)
        return sample

    def sample_outputs(self, sample: PendingSample, variant: Variant, outputs: Sequence[Any]) -> None:
        assert variant.outputs
        sample.input_of = variant.outputs.input_of
        sets = variant.outputs.sets
        if not self._finds_nans:
            sets = [one for one in sets if one.layout.has_replicas and self._compares_replicas]
        self._sample_sets(sample, sets, outputs)
        self._schedule.note_cost(sample.seconds)
        self._pending.append(sample)

    def sample_the_last_call(self) -> None:
        if self._latest and not self._schedule.is_sampled:
            launch, variant, outputs = self._latest
            self.sample_outputs(PendingSample(self._schedule.calls, launch), variant, outputs)

    def collect(self, is_last: bool) -> bool:
        """Reads what the devices have finished, and returns whether that was all."""
        self._losses.check(is_last)
        while self._pending and self._pending[0].is_ready():
            sample, began = self._pending.popleft(), time.thread_time()
            try:
                self._reader.read(sample)
            except jax.errors.JaxRuntimeError:
                continue  # Its launch has failed, which the program hears of by itself.
            self._schedule.note_cost(sample.seconds + time.thread_time() - began)
        return not (self._pending or self._losses.launches)

    def _sample_the_first_state(self, sample: PendingSample, variant: Variant, arrays: Sequence[Any]) -> None:
        self._sample_sets(sample, plans.sets_of(Role.FIRST_STATE, variant.inputs.state), arrays)
        if not variant.signature.is_pmap or not self._compares_replicas:
            return
        # Running statistics are vectors, and differ between devices on purpose, also after a restore.
        rank = min(max((len(entry.shape) for entry in variant.inputs.state), default=0), 3)
        # The inputs may come from a launch that waits for other hosts, so this wait has an end.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not sample.is_ready():
            if time.monotonic() > deadline:
                return
            time.sleep(0.001)
        taken, sample.sets = sample.sets, []
        for found, started in taken:
            parts: dict[bool, list[tuple[Entry, dict[Any, Started]]]] = {True: [], False: []}
            for entry, one in zip(found.entries, started, strict=True):
                parts[len(entry.shape) >= rank and _are_copies(one)].append((entry, one))
            self._replicas_under_pmap.update(entry.index for entry, _ in parts[True])
            for are_replicas, part in parts.items():
                if part:
                    layout = layouts.as_replicas(found.layout) if are_replicas else found.layout
                    own = replace(found, layout=layout, entries=tuple(entry for entry, _ in part))
                    sample.sets.append((own, [one for _, one in part]))

    def _sample_sets(self, sample: PendingSample, sets: Sequence[ArraySet], arrays: Sequence[Any]) -> None:
        for one in sets:
            at_once = one.tier is Tier.MAIN and sample.call <= EARLY_CALLS
            if one.tier is Tier.REST and sample.call < EARLY_CALLS:
                continue
            if started := self._start(sample, one.entries, arrays, at_once):
                sample.sets.append((one, started))

    def _start(
        self, sample: PendingSample, entries: Sequence[Entry], arrays: Sequence[Any], compile_at_once: bool
    ) -> list[dict[Any, Started]]:
        """It takes all of the entries, or none."""
        if not all(_is_as_planned(entry, arrays[entry.index]) for entry in entries):
            return []
        examples = {entry.kind: arrays[entry.index] for entry in entries if not entry.kind.is_small}
        large = {kind: self._shards_of(array) for kind, array in examples.items()}
        for kind, shards in large.items():
            self._checksums.prepare(kind, shards, compile_at_once)
        if not all(self._checksums.can_take(kind, shards) for kind, shards in large.items()):
            return []
        if not self._checksums.has_room_for([entry.kind for entry in entries]):
            return self._skip()
        began = time.thread_time()
        try:
            started = self._checksums.start([(e.kind, self._shards_of(arrays[e.index])) for e in entries])
        except jax.errors.JaxRuntimeError as error:
            return self._skip() if "RESOURCE_EXHAUSTED" in str(error) else []
        rate = _BYTES_PER_SECOND.get(jax.default_backend(), _BYTES_PER_SECOND_ON_CHIPS)
        sample.seconds += time.thread_time() - began + sum(entry.kind.size for entry in entries) / rate
        return started

    def _skip(self) -> list[dict[Any, Started]]:
        self._skips += 1
        if self._skips == _SKIPS_UNTIL_A_WARNING:
            message = "has no room on its chips for checksums, so replicas that differ may go unnoticed"
            events.warn(events.NOT_SAMPLED, message)
        return []


def _is_as_planned(entry: Entry, array: Any) -> bool:
    if not isinstance(array, jax.Array) or (array.shape, array.dtype) != (entry.shape, entry.kind.dtype):
        return False
    sharding = array.sharding
    is_alike = sharding is entry.sharding or sharding.is_equivalent_to(entry.sharding, array.ndim)
    return is_alike and not array.is_deleted()


def _are_copies(started: dict[Any, Started]) -> bool:
    """Zeros are alike on all devices too, whether or not they will stay so."""
    with jax.transfer_guard("allow"):
        readings = set(samples.read_each(started).values())
    return len(started) > 1 and len(readings) == 1 and readings.pop().varies
