from dataclasses import replace

import pytest

from tpusystem.model import wire
from tpusystem.model.observations import Growth, Observations, Sample
from tpusystem.model.reports import Report
from tpusystem.model.training import Training
from tpusystem_operator.agents.reports import parse_report
from tpusystem_operator.agents.sessions import Sessions

SAMPLE = Sample("key", "step", 8, 8, "s1.0.value.15")
REPORT = Report("1", training=Training(worked=1), observations=Observations((SAMPLE,)))


@pytest.mark.parametrize(
    ("changes", "wakes"),
    [
        ({"training": Training(worked=16)}, False),
        ({"observations": Observations((SAMPLE, replace(SAMPLE, call=16)))}, False),
        ({"training": Training(worked=16, restored=(5,))}, True),
        ({"observations": Observations((SAMPLE,), differs_within_the_host=True)}, True),
        ({"training": Training(worked=16), "ended": True}, True),
    ],
)
def test_what_changes_in_every_report_starts_no_pass(changes, wakes):
    woken = []
    sessions = Sessions(woken.append)

    for report in (REPORT, replace(REPORT, sequence=1, **changes)):
        sessions.record_report("owner", "pod", report)

    assert len(woken) == 1 + wakes


@pytest.mark.parametrize(
    "observations",
    [
        Observations((SAMPLE,) * 100),
        Observations((replace(SAMPLE, launch=2**40),)),
        Observations((replace(SAMPLE, function="f" * 10_000),)),
        Observations(memory=Growth(1, 2, -1, 3)),
        Observations(details={"value": "x" * 100_000}),
    ],
)
def test_observations_beyond_their_bounds_are_dropped_and_the_rest_counts(observations):
    assert parse_report(wire.encode(REPORT)) == REPORT
    assert parse_report(wire.encode(replace(REPORT, observations=observations))) == replace(
        REPORT, observations=None
    )
