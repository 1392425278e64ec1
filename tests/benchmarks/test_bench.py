"""`make bench` still runs. At these sizes its figures mean nothing, so none is judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

GROUPS = [
    "plan",
    "placement",
    "cube-placement",
    "findings",
    "step",
    "cp",
    "scale-ready",
    "in-place",
    "linear",
    "at-rest",
    "flipped-bit",
    "operator-restart",
    "many-systems",
    "dashboard",
]
SMALLEST = "--hosts 16 32 --repeats 2 --scale-repeats 1 --turns 1 --systems 3 --rest-seconds 1"
SMALLEST += " --copy-mebibytes 1 --findings-seconds 1 --queued-runs 10 --log-lines 2000"


@pytest.mark.cluster
@pytest.mark.parametrize(
    "names", [["step"], pytest.param(GROUPS, marks=pytest.mark.long)], ids=["one", "all"]
)
def test_the_benchmarks_report_their_samples_as_json_and_say_what_is_simulated(names):
    command = [sys.executable, "-m", "benchmarks", "-o", "json", *SMALLEST.split()]
    command += [f"--only={name}" for name in names]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    groups = {group["group"]: group for group in json.loads(done.stdout)["groups"]}
    assert list(groups) == names
    assert groups["step"]["label"].startswith("CPU figures")
    if "in-place" in names:
        assert groups["in-place"]["label"].startswith("control plane only")
    for side in groups["step"]["rows"][0]["sides"].values():
        assert len(side["values"]) == 2
        assert 0 < side["min"] <= side["median"] <= side["max"]
