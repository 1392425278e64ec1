import pytest

from tests.operator.simulation.records import one_odd, report_records, stepping, training


def late_by(world, *shares, step_seconds=0.5):
    records = [stepping(late_share=share, step_seconds=step_seconds) for share in shares]
    return report_records(world, records).after(20).runs["train"].status


def test_a_host_that_is_always_late_is_named_with_its_cost_and_the_run_goes_on():
    status = late_by(training(), 0.04, 0.04, 0.84, 0.04)

    assert (status.diagnosis.reason, [one.worker for one in status.diagnosis.culprits]) == ("SlowHost", [2])
    assert "costs about 0.4 s of a step's 0.5 s (80%)" in status.diagnosis.message
    assert (status.phase, status.attempt, status.time.lost) == ("Running", 1, 0)


@pytest.mark.parametrize(
    ("shares", "step_seconds"),
    [
        pytest.param([0.9] * 4, 0.5, id="all are bound by their input"),
        pytest.param([0.4, 0.5, 0.7, 0.5], 0.5, id="within chance"),
        pytest.param(one_odd(0.8, 0), 0.005, id="it costs next to nothing"),
        pytest.param([0, None, 0.8, 0], 0.5, id="not all are measured"),
    ],
)
def test_no_host_is_slow(shares, step_seconds):
    assert late_by(training(), *shares, step_seconds=step_seconds).diagnosis is None


def test_the_diagnosis_does_not_flicker_around_its_threshold():
    world = training()

    found = [late_by(world, *one_odd(share, 0)).diagnosis is not None for share in (0.1, 0.2, 0.1, 0.05)]

    assert found == [False, True, True, False]
