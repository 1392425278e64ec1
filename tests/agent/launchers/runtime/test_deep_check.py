"""The deep check needs no cluster here, so this also runs with the oldest and the newest JAX."""

import json
import sys
from pathlib import Path

import pytest

from tests.agent.hosts import epoch_folder, run_on_hosts


@pytest.mark.slow
def test_each_host_times_its_own_links_and_reports_its_own_wrong_chips(tmp_path):
    host = Path(__file__).with_name("deep_check_host.py")

    done = run_on_hosts(2, tmp_path, sys.executable, host, JAX_CPU_COLLECTIVES_IMPLEMENTATION="gloo")

    assert [one.returncode for one in done] == [0, 0], [one.stderr for one in done]
    reports = [
        json.loads(epoch_folder(tmp_path, rank).with_name("report.json").read_text()) for rank in (0, 1)
    ]
    assert [one["wrong"] for one in reports] == [[], [{"chip": [1, 1, 0], "count": 1}]]
    assert [one["steps"] for one in reports] == [32, 32]
    for x, report in enumerate(reports):
        timed = sorted((one["chip"], one["other_chip"]) for one in report["links"])
        assert timed == sorted(([x, y, 0], other) for y in (0, 1) for other in ([1 - x, y, 0], [x, 1 - y, 0]))
