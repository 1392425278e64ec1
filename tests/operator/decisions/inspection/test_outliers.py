import math
import random

import pytest

from tpusystem.api.common import Culprit
from tpusystem.api.watching import MOST_SURVEYED_WORKERS, Readings, SurveyedWorker
from tpusystem_operator.decisions.inspection.outliers import rank

GIB = 2**30
USUAL = {
    "launches": 5000,
    "stepSeconds": 0.4,
    "lateSeconds": 0.001,
    "cpuCores": 2.0,
    "memoryBytes": 8 * GIB,
    "hbmBytes": 10 * GIB,
    "hbmLimitBytes": 16 * GIB,
    "dutyCyclePercent": 95.0,
}
ODD = {
    "launches": 12,
    "stepSeconds": 0.6,
    "lateSeconds": 0.2,
    "cpuCores": 7.0,
    "memoryBytes": 20 * GIB,
    "hbmBytes": 15 * GIB,
    "hbmLimitBytes": 8 * GIB,
    "dutyCyclePercent": 0.0,
}


def worker(number, slice_id=0, **readings):
    return SurveyedWorker(slice=slice_id, worker=number, readings=Readings.model_validate(USUAL | readings))


def marked(workers):
    return {row.worker: row.unusual for row in rank(workers, ())[1] if row.unusual}


@pytest.mark.parametrize("hosts", [2, 3, 4])
@pytest.mark.parametrize("name", Readings().model_dump(by_alias=True))
def test_the_odd_host_alone_is_marked_and_only_in_its_odd_reading(hosts, name):
    workers = [*map(worker, range(hosts - 1)), worker(9, **{name: ODD[name]})]

    assert marked(workers) == {9: (name,)}


def test_small_differences_mark_nobody_even_when_the_rest_agree_exactly():
    near = worker(3, launches=4968, stepSeconds=0.43, lateSeconds=0.02, cpuCores=2.6, memoryBytes=9 * GIB)

    assert marked([worker(0), near]) == marked([*map(worker, range(3)), near]) == {}


def test_fast_hosts_that_answer_a_second_apart_are_not_behind():
    assert marked([worker(n, launches=90_000 + 1000 * (n > 0), stepSeconds=0.001) for n in range(4)]) == {}


def test_a_host_that_sleeps_while_the_rest_spin_is_marked():
    assert marked([worker(0, cpuCores=0.01), *map(worker, range(1, 4))]) == {0: ("cpuCores",)}


def test_among_thousands_of_noisy_hosts_only_the_outlier_is_marked():
    noise = random.Random(0)
    workers = [worker(n, cpuCores=noise.gauss(20, 4), stepSeconds=noise.gauss(1, 0.1)) for n in range(4095)]

    _, rows = rank([*workers, worker(4095, stepSeconds=3.0)], ())

    assert [row.worker for row in rows] == [4095, *range(MOST_SURVEYED_WORKERS - 1)]
    assert sum(bool(row.unusual) for row in rows) == 1


def test_culprits_come_first_then_the_silent_then_the_furthest_out():
    silent = SurveyedWorker(slice=0, worker=7, answered=False)
    workers = [
        worker(1, 1),
        worker(1),
        worker(0),
        worker(5, stepSeconds=0.6),
        worker(6, stepSeconds=2.0),
        silent,
    ]

    _, rows = rank(workers, [Culprit(slice=1, worker=1, node="elsewhere")])

    assert [(row.slice, row.worker) for row in rows] == [(1, 1), (0, 7), (0, 6), (0, 5), (0, 0), (0, 1)]


def test_what_was_not_read_or_makes_no_sense_counts_for_nothing():
    readings = [{"cpuCores": 1}, {"cpuCores": 1.2}, {}, {"cpuCores": math.nan, "launches": 10**400}]
    workers = [
        SurveyedWorker(slice=0, worker=n, readings=Readings.model_validate(one))
        for n, one in enumerate(readings)
    ]

    assert rank(workers, ())[0] == Readings(cpu_cores=1.1)
    assert rank(workers, ())[1][3].readings == Readings()
    assert marked(workers) == {}
    assert rank([], ()) == (Readings(), ())
