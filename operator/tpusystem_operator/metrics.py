"""Prometheus metrics. Gauges are read off the cache at each scrape, so they cannot drift from it."""

import time
from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import Phase, SparePhase
from tpusystem.api.watching import RunTime
from tpusystem.model.findings import FindingReason
from tpusystem.model.reports import Reason
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.chip_meter import ChipMeter
from tpusystem_operator.decisions.state.decision import Decision
from tpusystem_operator.facts import key_of, owner_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.reasons import EventReason

_SECONDS = (0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600)
_FAILURE_SECONDS = 3600
_SYSTEM = ["namespace", "system"]
_RUN = [*_SYSTEM, "run"]
_PROGRAMS_OWN = {
    Reason.PROGRAM_FAILED,
    Reason.START_FAILED,
    Reason.JOINED_TWICE,
    Reason.HOST_LEFT,
    Reason.PROGRAMS_DIVERGED,
}
_SLICE_CHANGES = (EventReason.SLICE_REPLACED, EventReason.SHRUNK, EventReason.GROWN, EventReason.SPARE_FAILED)
_REASONS = set(Reason) - _PROGRAMS_OWN


class Metrics(Collector):
    def __init__(
        self, cache: Cache, sessions: Sessions, lease: Lease, clock: Callable[[], float] = time.time
    ) -> None:
        self._clock = clock
        self._chips = ChipMeter()
        self._cache = cache
        self._sessions = sessions
        self._lease = lease
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self._initializing = Histogram(
            "tpusystem_initialize_seconds",
            "From all hosts placed to Ready.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._recovering = Histogram(
            "tpusystem_recover_seconds", "From a failure to Ready again.", buckets=_SECONDS, registry=registry
        )
        self._failures = Counter("tpusystem_failures", "Failures of systems.", ["reason"], registry=registry)
        self._runs = Counter("tpusystem_runs_finished", "Runs that have ended.", ["phase"], registry=registry)
        self._run_seconds = Counter(
            "tpusystem_finished_run_seconds",
            "Where the time of ended runs went.",
            ["kind"],
            registry=registry,
        )
        self._slice_changes = Counter(
            "tpusystem_slice_changes",
            "Changes of members, and spares' failures.",
            ["reason"],
            registry=registry,
        )
        self._findings = Counter("tpusystem_findings", "Findings of runs.", ["reason"], registry=registry)
        # A series that begins at 1 shows no increase.
        for change in _SLICE_CHANGES:
            self._slice_changes.labels(change.value)
        for finding in FindingReason:
            self._findings.labels(finding.value)
        for kind in RunTime.model_fields:
            self._run_seconds.labels(kind)
        for reason in sorted(_REASONS):
            self._failures.labels(reason.value)
        for phase in (RunPhase.SUCCEEDED, RunPhase.FAILED, RunPhase.CANCELLED):
            self._runs.labels(phase.value)

    def note_runs(self, decision: Decision) -> None:
        for event in decision.events:
            if isinstance(event.reason, FindingReason):
                self._findings.labels(event.reason.value).inc()
        for write in decision.run_writes:
            if write.status.phase and write.status.finished and not write.run.status.finished:
                self._runs.labels(write.status.phase.value).inc()
                for kind, seconds in write.status.time or ():
                    self._run_seconds.labels(kind).inc(max(seconds or 0, 0))

    def note(self, before: TPUSystem, decision: Decision) -> None:
        old, key, active = before.status, key_of(before), decision.status.active_run
        run = self._cache.runs.get(key, {}).get(active.uid) if active else None
        self._chips.note(key, decision.status, run, self._clock())
        for event in decision.events:
            if event.reason in _SLICE_CHANGES:
                self._slice_changes.labels(event.reason.value).inc()
            if (
                event.about is before
                and event.reason in _REASONS
                and decision.status.phase is not Phase.READY
            ):
                self._failures.labels(event.reason.value).inc()
        if decision.status.verified_epoch > old.verified_epoch and old.phase is not Phase.READY:
            changes = [old.condition("Scheduled"), old.condition("Initialized")]
            if old.recovery.since:
                self._recovering.observe(time.time() - old.recovery.since)
            elif any(changes):
                self._initializing.observe(time.time() - max(c.last_transition_time for c in changes if c))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("tpusystem_leader", "1 on the replica that leads.", value=self._lease.is_held)
        if not self._lease.has_led:
            return
        systems = list(self._cache.systems.values())
        phases = Tally(system.status.phase for system in systems)
        yield _gauge("systems", "Systems by phase.", ["phase"], (([p.value], phases[p]) for p in Phase))
        yield _gauge(
            "system_info",
            "Each system's phase, shape and coordinator.",
            [*_SYSTEM, "phase", "accelerator", "topology", "coordinator", "simulated"],
            ((_description(system), 1) for system in systems),
        )
        held = [(system, self._chips_held(system)) for system in systems]
        yield _gauge("chips_held", "Chips under a system's pods.", _SYSTEM, ((_name(s), n) for s, n in held))
        idle = ((_name(system), 0 if system.status.active_run else chips) for system, chips in held)
        yield _gauge("chips_idle", "Chips that are held with no run on them.", _SYSTEM, idle)
        agents = ((_name(system), self._sessions.in_contact(owner_of(system))) for system in systems)
        yield _gauge("agents_connected", "Agents that are in touch with the operator.", _SYSTEM, agents)
        slices = (([*_name(one), role], count) for one in systems for role, count in _slices(one).items())
        yield _gauge(
            "slices", "A system's slices: wanted, members, and spares by phase.", [*_SYSTEM, "role"], slices
        )
        yield from _checks(systems)
        every_run = [run for some in self._cache.runs.values() for run in some.values()]
        yield _failed_lately(every_run, self._clock())
        runs = [run for run in every_run if not run.status.finished]
        yield from _runs([run for run in runs if run.status.start_time])
        waiting = (run for run in runs if run.status.phase is not RunPhase.RUNNING)
        queued = Tally((run.metadata.namespace, run.spec.owner or "") for run in waiting)
        counts = ((list(name), count) for name, count in queued.items())
        yield _gauge("runs_queued", "Runs that wait.", ["namespace", "owner"], counts)
        seconds = CounterMetricFamily(
            "tpusystem_chip_seconds", "Where the chips' time went.", labels=[*_SYSTEM, "owner", "kind"]
        )
        for sample in self._chips.samples(self._clock()):
            seconds.add_metric(*sample)
        yield seconds

    def _chips_held(self, system: TPUSystem) -> int:
        pods, size = system.status.pods, system.status.shape
        if not pods or not size or pods.platform is Platform.CPU:
            return 0
        placed = sum(bool(pod.node) and not pod.leaving for pod in self._cache.pods_of(system).values())
        return placed * size.chips_per_host


def _slices(system: TPUSystem) -> dict[str, int]:
    status = system.status
    if not (status.pods and status.shape):
        return {}
    ready = sum(spare.phase is SparePhase.READY for spare in status.spares or ())
    counts = {"wanted": status.shape.slices, "member": len(status.slices or ())}
    return counts | (
        {"spare_ready": ready, "spare_missing": len(status.spares) - ready} if status.spares else {}
    )


def _checks(systems: list[TPUSystem]) -> Iterator[Metric]:
    results = [
        ([*_name(system), check.name], check) for system in systems for check in system.status.checks or ()
    ]
    names = [*_SYSTEM, "check"]
    yield _gauge("check_passed", "1 if the latest check passed.", names, ((n, c.passed) for n, c in results))
    slow = ((n, len(check.stragglers or ())) for n, check in results)
    yield _gauge("check_stragglers", "Hosts far slower than the median.", names, slow)
    rates = (
        ([*n, check.unit or "", statistic], rate)
        for n, check in results
        for statistic, rate in (("median", check.median), ("lowest", check.lowest))
        if rate is not None
    )
    yield _gauge("check_rate", "The rate that a check measured.", [*names, "unit", "statistic"], rates)


def _runs(runs: list[TPURun]) -> Iterator[Metric]:
    named = [([run.metadata.namespace, run.system, run.metadata.name], run.status) for run in runs]
    progress = [(name, status.progress) for name, status in named if status.progress]
    launches = ((name, one.launches) for name, one in progress)
    yield _gauge("run_launches", "Launches on all hosts in the latest attempt.", _RUN, launches)
    steps = ((name, one.step_seconds) for name, one in progress if one.step_seconds is not None)
    yield _gauge("run_step_seconds", "The mean time of the latest steps.", _RUN, steps)
    times = (([*name, kind], seconds) for name, status in named for kind, seconds in status.time or ())
    known = ((name, seconds) for name, seconds in times if seconds is not None)
    yield _gauge("run_seconds", "Where the run's time has gone.", [*_RUN, "kind"], known)
    saved = ((name, status.checkpoint.time) for name, status in named if status.checkpoint)
    yield _gauge("run_checkpoint_timestamp_seconds", "When its last checkpoint was completed.", _RUN, saved)
    diagnoses = (([*name, status.diagnosis.reason], 1) for name, status in named if status.diagnosis)
    yield _gauge("run_diagnosis", "1 while something holds the run up.", [*_RUN, "reason"], diagnoses)
    found = {(*name, one.reason) for name, status in named for one in status.findings or ()}
    findings = ((list(name), 1) for name in sorted(found))
    yield _gauge("run_finding", "1 for each finding that the run has.", [*_RUN, "reason"], findings)


def _failed_lately(runs: list[TPURun], now: float) -> Metric:
    failed = (run for run in runs if run.status.phase is RunPhase.FAILED and not run.status.resumed_by)
    recent = (run for run in failed if now - (run.status.completion_time or 0) < _FAILURE_SECONDS)
    samples = (
        ([run.metadata.namespace, run.system, run.metadata.name, run.status.reason or ""], 1)
        for run in recent
    )
    return _gauge(
        "run_failed",
        "1 for an hour after a run has failed, or until it is resumed.",
        [*_RUN, "reason"],
        samples,
    )


def _gauge(name: str, text: str, labels: list[str], samples: Iterable[tuple[list[str], float]]) -> Metric:
    gauge = GaugeMetricFamily(f"tpusystem_{name}", text, labels=labels)
    for values, value in samples:
        gauge.add_metric(values, value)
    return gauge


def _name(system: TPUSystem) -> list[str]:
    return [system.metadata.namespace, system.metadata.name]


def _description(system: TPUSystem) -> list[str]:
    status = system.status
    shape = [status.shape.accelerator, status.shape.topology] if status.shape else ["", ""]
    phase = status.phase.value if status.phase else ""
    return [*_name(system), phase, *shape, status.coordinator or "", str(status.simulated).lower()]
