"""Runs the GKE tutorial on a sandbox. `gcloud` and `docker` are stand-ins, which reach nothing outside it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.environments import ROOT
from tpusystem_sandbox.sandbox import Sandbox

# Each stand-in first writes its command line into the file $CALLS.
RECORD = '#!/bin/bash\necho "${0##*/} $*" >> "$CALLS"\n'
GCLOUD = """
for word; do
  case $word in
    --machine-type=*) machine=${word#*=} ;;
    --tpu-topology=*) topology=${word#*=} ;;
  esac
done
case $* in
  "container node-pools create "*)
    exec "$TPUSYSTEM" sandbox pool add "$machine:$topology" --name "$4" --autoscale ;;
  "artifacts repositories describe "*) echo "registry.example.com/$4" ;;
  "projects describe "*) echo 1234 ;;
esac
"""
# The registry is new, so it has no image to inspect.
DOCKER = '[ "$1" != manifest ]\n'
# These would point Helm at another cluster, or change what `make images` runs.
NOT_INHERITED = re.compile(r"HELM_.*|MAKEFLAGS|DOCKER|TAG|ARGS")


@pytest.fixture
def new_cluster(tmp_path):
    """Like a new GKE cluster, it has no operator, no TPU pool and no storage."""
    started = Sandbox.up(tmp_path / "sandbox", operator=False)
    try:
        started.kubectl("delete", "pvc", "tpusystem-runs")
        yield started
    finally:
        started.down()


def follow_the_page(cluster, folder):
    """Returns what the page's commands printed, and the calls that the stand-ins got."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorials/gke.md").read_text(), re.DOTALL))
    folder.mkdir()
    for name, body in {"gcloud": GCLOUD, "docker": DOCKER}.items():
        (folder / name).write_text(RECORD + body)
        (folder / name).chmod(0o755)
    variables = {
        key: value for key, value in cluster.environment().items() if not NOT_INHERITED.fullmatch(key)
    }
    variables |= {
        "PATH": f"{folder}:{variables['PATH']}",
        "CALLS": str(folder / "calls"),
        "TPUSYSTEM": str(Path(sys.executable).with_name("tpusystem")),
    }
    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=ROOT,
        env=variables,
        input="",
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, (folder / "calls").read_text()


def test_the_page_leads_from_an_empty_cluster_to_a_run_and_back(new_cluster, tmp_path):
    def read(*args):
        return json.loads(new_cluster.kubectl("get", *args, "--output=json").stdout)

    output, calls = follow_the_page(new_cluster, tmp_path / "stand-ins")

    assert "on 4 hosts" in output and "step 100 loss" in output and "Succeeded" in output
    assert read("tpusystem", "demo")["status"]["phase"] == "Shutdown"

    (operator,) = read("deployment", "tpusystem", "-n", "tpusystem")["spec"]["template"]["spec"]["containers"]
    operator_image, worker_image = re.findall(r"docker push (\S+)", calls)
    assert operator["image"] == operator_image and f"--worker-image={worker_image}" in operator["args"]

    (bucket,) = re.findall(r"buckets create gs://(\S+)", calls)
    stored = (new_cluster.directory / "volumes" / "buckets" / bucket).rglob("*")
    assert any(b"step 100 loss" in path.read_bytes() for path in stored if path.is_file())

    # A node pool goes with its cluster, and a bucket has a command of its own.
    created = set(re.findall(r"gcloud \w+ (\S+) create ", calls)) - {"node-pools", "buckets"}
    assert created == set(re.findall(r"gcloud \w+ (\S+) delete ", calls)) != set()
    assert f"storage rm --recursive gs://{bucket}\n" in calls
