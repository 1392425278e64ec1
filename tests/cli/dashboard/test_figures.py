import math

import pytest

from tpusystem.api.common import Culprit
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import SystemStatus
from tpusystem.api.watching import Survey
from tpusystem.model.curves import STORED_CHECKPOINT, Point
from tpusystem_cli.dashboard.figures import curves
from tpusystem_cli.dashboard.figures.attention import concerns
from tpusystem_cli.dashboard.figures.mesh import mesh_of
from tpusystem_cli.dashboard.figures.timeline import Timeline

RECORD = {"system": "demo", "accelerator": "v5e", "chips": 8}
NOW = 10**6


def points(*pairs):
    return [Point(at, 100.0 + at, step, value) for at, (step, value) in enumerate(pairs)]


def test_a_chart_shows_where_a_restart_went_back_and_where_a_number_was_not_finite():
    attempts = {1: {"loss": points((10, 2.0), (20, math.nan), (30, 1.0))}, 2: {"loss": points((11, -1.5))}}

    chart = curves.of_a_run("loss", attempts, 100, curves.Axes(logarithmic=True))

    first, crosses, second = chart.figure["data"]
    assert (first["y"], crosses["x"], second["x"]) == ([2, None, 1], [20], [11])
    assert "first nan at step 20" in chart.summary and "went back from step 30 to 11" in chart.summary
    assert chart.figure["layout"]["yaxis"]["type"] == "linear", "a logarithmic axis would hide -1.5"


def test_a_timeline_divides_each_attempt_and_counts_a_hang_that_goes_on_as_lost():
    history = [
        RECORD | {"attempt": 1, "start": 1000, "end": 1040, "startingSeconds": 10, "lostSeconds": 5},
        RECORD | {"attempt": 2, "start": 1050},
    ]
    status = RunStatus.model_validate(
        {
            "history": history,
            "time": {"starting": 14, "lost": 15, "repeated": 6},
            "accounting": {"since": 1050, "before": {"starting": 10, "lost": 15}},
            "diagnosis": {"reason": "HostStuck", "message": "", "since": 1080},
        }
    )

    first, second = Timeline(status, {1: {STORED_CHECKPOINT: [Point(0, 1030, None, 7)]}}, 1100).bars

    assert [(one.kind, one.left, one.width) for one in first.parts] == [
        ("starting", 0, 10),
        ("running", 10, 25),
        ("lost", 35, 5),
    ]
    assert {one.kind: one.seconds for one in second.parts} == {
        "starting": 4,
        "repeated": 6,
        "running": 20,
        "lost": 20,
    }
    assert [(one.step, one.left) for one in first.checkpoints] == [(7, 30)]


@pytest.mark.parametrize(("node", "level"), [("n1000", "culprit"), ("one that has left", "unread")])
def test_a_mesh_of_2304_hosts_has_each_at_its_place_and_blames_only_the_same_machine(node, level):
    origins = [(x, y, z) for z in range(24) for y in range(0, 24, 2) for x in range(0, 16, 2)]
    workers = [
        {"id": at, "node": f"n{at}", "pod": "p", "address": "", "boot": "b", "origin": one}
        for at, one in enumerate(origins)
    ]
    readings = {5: 1.0, 6: 1.1, 7: 2.0, 8: 0.5}
    rows = [{"slice": 0, "worker": at, "readings": {"stepSeconds": one}} for at, one in readings.items()]
    survey = Survey(request="", message="", median={"stepSeconds": 1}, workers=rows)

    mesh = mesh_of(
        SystemStatus(slices=[{"workers": workers}]),
        survey,
        "step_seconds",
        [Culprit(slice=0, worker=1000, node=node)],
    )

    hosts = {
        host.name: (layer.title, host.column, host.row, host.level)
        for layer in mesh.layers
        for host in layer.hosts
    }
    assert len({one[:3] for one in hosts.values()}) == 2304 and not mesh.is_labelled
    assert hosts["1000"] == ("z=10", 1, 6, level)
    assert [hosts[str(at)][3] for at in readings] == ["usual", "high", "highest", "lowest"]


def test_attention_goes_to_hangs_then_failures_then_idle_chips_and_to_a_sweep_once():
    def run(name, sweep=None, **status):
        metadata = {"name": name, "uid": name, "labels": {"tpusystem.dev/sweep": sweep} if sweep else {}}
        return TPURun(metadata=metadata, spec={"command": ["true"]}, status=status)

    def system(name, idle):
        status = {"idleSince": NOW - idle, "chipTime": {"chips": 8, "activity": "Idle", "since": 0}}
        return TPUSystem(metadata={"name": name, "uid": name}, spec={"accelerator": "v5e"}, status=status)

    failed = {"phase": "Failed", "reason": "ProgramFailed", "completionTime": NOW - 60}
    runs = [
        *(run(f"fit-{at}", "fit", **failed) for at in range(3)),
        run("old", **failed | {"completionTime": 1}),
        run("resumed", **failed, resumedBy={"name": "next", "uid": "next"}),
        run("hung", phase="Running", diagnosis={"reason": "HostStuck", "message": ""}),
    ]

    found = concerns(runs, [system("forgotten", 7200), system("resting", 60)], NOW)

    assert [(one.subject.metadata.name, one.others) for one in found] == [
        ("hung", 0),
        ("fit-0", 2),
        ("forgotten", 0),
    ]
