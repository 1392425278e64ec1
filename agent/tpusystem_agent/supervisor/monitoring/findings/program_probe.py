"""Reports what the program's own process has measured: samples, losses, compiling, waits and HBM."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from tpusystem.model import observations as seen
from tpusystem.model.observations import Batch, InputWait, NotFinite, Recompiling, Sample
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.findings.trend import Trend
from tpusystem_agent.supervisor.monitoring.probe import Probe, WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.record_reader import RecordReader

# The operator waits for all answers to a survey, so the earliest must keep its details until then.
_DETAILED_SECONDS = 15
_MOST_NAMED_SETS = 64


@dataclass
class _Function:
    process: int
    weight: int = 0
    samples: list[tuple[Sample, str]] = field(default_factory=list)
    """The first and the latest, each with its details."""

    @property
    def importance(self) -> tuple[int, bool, int]:
        """The step is called again and again, and has the most state."""
        return self.process, self.samples[-1][0].call > 1, self.weight


class ProgramProbe(Probe):
    def __init__(self, epoch: WatchedEpoch, attempt: WatchedAttempt, reader: RecordReader) -> None:
        super().__init__(epoch, attempt, reader)
        self._functions: dict[str, _Function] = {}
        self._names: dict[str, str] = {}
        self._devices: tuple[str, ...] = ()
        self._processes = 0
        self._hbm = Trend()
        self._detailed_until = 0.0
        self._has_differed = False

    async def poll(self, living: list[Process]) -> None:
        self._report(is_detailed=time.monotonic() < self._detailed_until)

    def survey(self) -> None:
        self._detailed_until = time.monotonic() + _DETAILED_SECONDS
        self._report(is_detailed=True)

    def finish(self) -> None:
        self._report(is_detailed=True)

    def _report(self, is_detailed: bool) -> None:
        for event in self.epoch.events.take_finding_events():
            self._apply(event)
        functions = sorted(self._functions.values(), key=lambda one: one.importance, reverse=True)
        shown = functions[: seen.MOST_FUNCTIONS]
        self.reporter.update_observations(
            differs_within_the_host=self._has_differed,
            samples=tuple(sample for function in shown for sample, _ in function.samples),
            devices=self._devices if is_detailed and shown else (),
            details=_details(shown) if is_detailed else {},
            names=self._names_in(shown) if is_detailed else {},
        )

    def _apply(self, event: events.Event) -> None:
        update, known = self.reporter.update_observations, self.reporter.observations
        match event:
            case events.Sampled() if len(event.checksums) <= seen.CHECKSUMS_LIMIT:
                self._add_sample(event)
            case events.ArraysNamed() if len(self._names) < _MOST_NAMED_SETS:
                self._names[event.key] = seen.pack_names(self.epoch.output.mask.of(event.names))
            case events.DevicesNamed():
                self._devices = tuple(map(str, event.names[: seen.MOST_DEVICES]))
                self._processes += 1
            case events.NotFiniteSeen() if not known.not_finite or event.launch < known.not_finite.launch:
                launches = event.finite_launch, event.launch, event.call
                update(not_finite=NotFinite(event.function, event.output, event.is_nan, *launches))
            case events.CompiledAgain() if not known.recompiling or event.count >= known.recompiling.count:
                update(recompiling=Recompiling(event.function, event.count, event.share, event.change))
            case events.WaitedForInput():
                update(input_wait=InputWait(event.share, event.seconds, event.place, event.place_share))
            case events.SpentTime() if all(isinstance(share, float) for share in event.places.values()):
                update(places={str(place): share for place, share in event.places.items()})
            case events.HbmRead():
                update(hbm=self._hbm.add(event.time, event.used, event.limit))

    def _add_sample(self, event: events.Sampled) -> None:
        batch = Batch(event.batch_name, event.batch_rows, event.batch_place, event.batch_content)
        # A command may start one trainer after another, and each counts its calls anew.
        key = f"{self._processes}-{event.key}"
        moment = key, event.function, event.call, event.launch
        sample = Sample(*moment, event.checksums, batch if batch.content else None)
        function = self._functions.pop(key, _Function(self._processes))
        function.weight = max(function.weight, event.weight)
        function.samples.append((sample, event.details))
        if len(function.samples) > seen.MOST_SAMPLES_OF_A_FUNCTION:
            # Hosts may sample at different rates. The roundest of the older calls is the one that all have.
            older = range(1, len(function.samples) - seen.MOST_SAMPLES_OF_A_FUNCTION + 3)
            del function.samples[min(older, key=lambda at: _roundness(function.samples[at][0], sample))]
        if len(self._functions) > 2 * seen.MOST_FUNCTIONS:
            del self._functions[min(self._functions, key=lambda one: self._functions[one].importance)]
        self._functions[key] = function
        values = defaultdict(set)
        for checksum in seen.unpack_checksums(event.checksums):
            values[checksum.arrays, checksum.place].add(checksum.value)
        self._has_differed |= any(len(some) > 1 for some in values.values())

    def _names_in(self, functions: list[_Function]) -> dict[str, str]:
        samples = (sample for function in functions for sample, _ in function.samples)
        keys = (one.arrays for sample in samples for one in seen.unpack_checksums(sample.checksums))
        return _fitting({key: self._names[key] for key in keys if key in self._names}, seen.NAMES_LIMIT)


def _roundness(sample: Sample, newest: Sample) -> float:
    """It fades with age, so that no sample but the first stays for ever."""
    return (sample.call & -sample.call) / max(newest.call - sample.call, 1)


def _details(functions: list[_Function]) -> dict[str, str]:
    """A difference in the state lasts, so the newest sample can name the array if an older one cannot."""
    texts = (text for one in functions for _, text in [one.samples[-1], *one.samples[:-1]])
    pairs = (pair.partition(".") for text in texts for pair in text.split())
    return _fitting({value: each for value, _, each in pairs}, seen.DETAILS_LIMIT)


def _fitting(items: dict[str, str], room: int) -> dict[str, str]:
    kept = {}
    for key, value in items.items():
        if len(key) + len(value) <= room:
            kept[key], room = value, room - len(key) - len(value)
    return kept
