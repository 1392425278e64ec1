"""The probes, with events and logs that the test writes."""

import asyncio
from types import SimpleNamespace

import pytest

from tpusystem.model import observations, wire
from tpusystem.model.orders import Program
from tpusystem.model.records import Record
from tpusystem.model.reports import Report
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring.findings.libtpu_probe import LibtpuProbe
from tpusystem_agent.supervisor.monitoring.findings.program_probe import ProgramProbe
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.reporter import Reporter
from tpusystem_agent.supervisor.secrets.mask import Mask
from tpusystem_operator.agents.reports import parse_report


@pytest.fixture
def probe_of(tmp_path, monkeypatch):
    monkeypatch.setenv(EPOCH_DIR, str(tmp_path))
    output = SimpleNamespace(mask=Mask())
    epoch = SimpleNamespace(
        events=ProgramEvents(tmp_path), output=output, exits=SimpleNamespace(notices=list)
    )
    epoch.reporter = Reporter(lambda **_: None, output)
    program = Program("run", "uid", 1, ("python",), env={"TPU_LOG_DIR": str(tmp_path)})
    return lambda kind: kind(epoch, SimpleNamespace(program=program), None)


def send_sample(function, call, weight=1):
    value = f"{function}-{call}"
    details = f"{value}.{'A' * 2700}"
    events.send(
        events.Sampled(function, function, call, call, weight, f"s1.0.{value}.15", details, "", 0, "", "")
    )


def test_a_report_keeps_the_step_among_many_functions_and_stays_within_the_operators_bounds(probe_of):
    probe = probe_of(ProgramProbe)
    for call in range(1, 200):
        for sample in (("step", call, 1000), (f"once-{call}", 1, 9999), (f"small-{call % 5}", call)):
            send_sample(*sample)
        asyncio.run(probe.poll([]))
    assert not probe.reporter.observations.details

    probe.finish()

    seen = probe.reporter.observations
    calls = [sample.call for sample in seen.samples if sample.function == "step"]
    assert (len(calls), calls[0], calls[-3:]) == (observations.MOST_SAMPLES_OF_A_FUNCTION, 1, [197, 198, 199])
    assert 192 in calls and {"step-1", "step-199"} <= seen.details.keys()
    assert parse_report(wire.encode(Report("1", observations=seen))).observations == seen


def test_hbm_that_creeps_is_reported(probe_of, monkeypatch):
    probe = probe_of(ProgramProbe)
    for second in range(0, 200, 2):
        monkeypatch.setattr(events, "now", lambda second=second: float(second))
        events.send(events.HbmRead((600 + second) << 20, 1000 << 20))

    probe.finish()

    assert probe.reporter.observations.hbm.seconds_left == pytest.approx(202, rel=0.15)


def test_a_digest_counts_until_the_program_goes_on_and_corruption_is_a_warning(probe_of, tmp_path):
    probe = probe_of(LibtpuProbe)
    (tmp_path / "tpu_driver.ERROR").write_text(
        "Potential cause: BAD_TPU_CHIP\nPotential culprit workers: pod-2\n"
        "[XLA_SDC_CHECKER] chip [0x0x0_TC0] host [a] ::> OUTPUT data checksum does not match :: fusion.1\n"
    )

    probe.finish()
    assert probe.reporter.observations.accusation.hosts == ("pod-2",)
    assert ["fusion.1" in notice.message for notice in probe.reporter.attempt.notices] == [True]

    probe.reporter.record = Record(launches=1)
    probe.finish()
    assert probe.reporter.observations.accusation is None


def test_the_calls_of_two_trainers_in_turn_are_never_taken_for_the_same(probe_of):
    probe = probe_of(ProgramProbe)
    for _ in range(2):
        events.send(events.DevicesNamed(("device 0",)))
        send_sample("step", 1)

    probe.finish()

    assert len({sample.key for sample in probe.reporter.observations.samples}) == 2
