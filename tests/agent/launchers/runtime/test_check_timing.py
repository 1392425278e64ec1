"""A second slow reading names a straggler, so a moment's load on the host must not give one."""

import sys

import pytest

from tests.environments import run

BUSY_FOR_A_MOMENT = """
import itertools, jax
from tpusystem_agent.launchers.runtime import checker

host = checker.Checker(jax.local_devices(), jax.devices(), None)
for _ in range(2):
    seconds = itertools.chain([0.02] * 10, itertools.repeat(0.002))
    checker._time = lambda compiled, given: next(seconds)
    print(host.check_alone()["Matmul"])
    host.check_together()
"""


@pytest.mark.slow
def test_a_later_round_outlasts_the_busy_moment_that_slowed_the_first():
    first, second = map(float, run(sys.executable, "-c", BUSY_FOR_A_MOMENT).stdout.split())

    assert second == pytest.approx(10 * first)
