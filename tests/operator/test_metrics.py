import time
from types import SimpleNamespace

import pytest

from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import Phase, SystemStatus
from tpusystem.model.findings import FindingReason
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.state.decision import Decision, NewEvent, RunWrite
from tpusystem_operator.metrics import Metrics

SYSTEM = TPUSystem.model_validate({"metadata": {"name": "demo"}, "spec": {"accelerator": "v5e"}})
TIME = {"starting": 3, "compiling": 95, "running": 7010, "lost": 640}


def run(name, phase, **status):
    spec = {"system": "demo", "command": ["python"]}
    return TPURun.model_validate(
        {"metadata": {"name": name}, "spec": spec, "status": {"phase": phase, **status}}
    )


def metrics_of(*runs):
    cache = SimpleNamespace(systems={}, runs={"demo": {one.metadata.name: one for one in runs}})
    return Metrics(cache, None, SimpleNamespace(is_held=True, has_led=True))


def test_only_runs_that_have_started_and_not_ended_have_series():
    watched = {
        "startTime": 1,
        "progress": {"launches": 5120, "stepSeconds": 0.41},
        "diagnosis": {"reason": "HostStuck", "message": ""},
        "time": TIME,
    }
    registry = metrics_of(
        run("train", "Running", **watched),
        run("young", "Running", startTime=1, progress={"launches": 1}),
        run("waiting", "Queued", time={"queued": 5}),
        run("ended", "Failed", **watched),
    ).registry

    def value(name, run="train", **labels):
        return registry.get_sample_value(
            f"tpusystem_run_{name}", {"namespace": "default", "system": "demo", "run": run, **labels}
        )

    assert (value("launches"), value("step_seconds"), value("seconds", kind="lost")) == (5120, 0.41, 640)
    assert value("diagnosis", reason="HostStuck") == 1
    assert value("step_seconds", "young") is None
    named = {sample.labels.get("run") for metric in registry.collect() for sample in metric.samples}
    assert named == {None, "train", "young"}


def test_a_failed_run_has_a_series_for_an_hour_or_until_it_is_resumed():
    failed = {"reason": "OutOfMemory", "completionTime": time.time() - 60}
    registry = metrics_of(
        run("recent", "Failed", **failed),
        run("old", "Failed", **failed | {"completionTime": time.time() - 3700}),
        run("resumed", "Failed", **failed, resumedBy={"name": "next", "uid": "u"}),
        run("cancelled", "Cancelled", **failed),
    ).registry

    [metric] = (one for one in registry.collect() if one.name == "tpusystem_run_failed")
    assert [(one.labels["run"], one.labels["reason"]) for one in metric.samples] == [
        ("recent", "OutOfMemory")
    ]


def test_a_runs_time_is_counted_once_when_it_ends():
    metrics = metrics_of()
    running, ended = run("train", "Running"), run("train", "Succeeded", time=TIME)

    for before, after in [
        (running, RunStatus(phase="Running", time=TIME)),
        (running, ended.status),
        (ended, ended.status),
    ]:
        metrics.note_runs(Decision(run_writes=[RunWrite(before, after)]))

    for kind, seconds in {"queued": 0, **TIME}.items():
        assert (
            metrics.registry.get_sample_value("tpusystem_finished_run_seconds_total", {"kind": kind})
            == seconds
        )


@pytest.mark.parametrize(
    ("reason", "count"),
    [
        *((reason, 1) for reason in ("HostStuck", "AllWaiting", "TPUFault")),
        *((reason, None) for reason in ("JoinedTwice", "HostLeft", "ProgramsDiverged")),
    ],
)
def test_a_programs_own_failure_is_never_a_systems(reason, count):
    metrics, status = metrics_of(), SystemStatus(phase=Phase.RECOVERING)

    metrics.note(SYSTEM, Decision(status=status, events=[NewEvent(SYSTEM, Reason(reason), "")]))

    assert metrics.registry.get_sample_value("tpusystem_failures_total", {"reason": reason}) == count


def test_a_finding_has_one_series_while_its_run_goes_on_and_is_counted():
    flips = [{"reason": "ReplicasDiffer", "message": ""}] * 2
    metrics = metrics_of(train := run("train", "Running", startTime=1, findings=flips))

    metrics.note_runs(Decision(events=[NewEvent(train, FindingReason.REPLICAS_DIFFER, "")]))

    samples = [one for family in metrics.registry.collect() for one in family.samples if one.value]
    names = [one.name for one in samples if one.labels.get("reason") == "ReplicasDiffer"]
    assert sorted(set(names) - {"tpusystem_findings_created"}) == [
        "tpusystem_findings_total",
        "tpusystem_run_finding",
    ]
    assert names.count("tpusystem_run_finding") == 1
