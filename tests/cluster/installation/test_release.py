"""The files of `make release` on an empty cluster, with nothing of the checkout."""

import json
import os
import sys

import pytest

from tests.cluster.tenant import PATIENCE, until
from tests.environments import UV, run
from tests.packaging.installers import REGISTRY, build_release, install_as_krew_does, install_as_uv_tool
from tpusystem.version import VERSION
from tpusystem_sandbox.sandbox import Sandbox

pytestmark = pytest.mark.long

PROGRAM = "import jax; jax.distributed.initialize(); print(f'There are {jax.device_count()} chips.')"


@pytest.fixture
def empty(tmp_path):
    sandbox = Sandbox.up(tmp_path / "sandbox", ["v5e:2x4"], operator=False)
    yield sandbox
    sandbox.down()


@pytest.mark.parametrize("way", ["manifest and krew", "chart and wheel"])
def test_a_release_installs_and_runs_a_program(empty, tmp_path, way):
    build_release(release := tmp_path / "dist")
    (wheel,), (chart,) = release.glob("*.whl"), release.glob("*.tgz")
    packages = tmp_path / "operator"
    run(UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", packages, wheel)
    empty.add_image(f"{REGISTRY}/tpusystem-operator:{VERSION}", packages)
    (project := tmp_path / "project").mkdir()
    (project / "main.py").write_text(PROGRAM)

    if way == "manifest and krew":
        empty.kubectl("apply", "--server-side", "-f", release / "install.yaml")
        empty.kubectl("rollout", "status", "--namespace=tpusystem", "deployment/tpusystem")
        folder = install_as_krew_does(release, tmp_path / "client")
    else:
        empty.helm("install", "tpusystem", chart, "--namespace=tpusystem", "--create-namespace", "--wait")
        folder = install_as_uv_tool(wheel, tmp_path / "client")
    variables = empty.environment()
    variables["PATH"] = f"{folder}{os.pathsep}{variables['PATH']}"

    def tpu(words, **options):
        return run("kubectl", "tpu", *words.split(), cwd=project, env=variables, timeout=PATIENCE, **options)

    until(lambda: tpu("doctor", check=False).returncode == 0)
    tpu("init demo --accelerator v5e --topology 2x4")
    assert "There are 8 chips." in tpu("run demo -- python main.py").stdout
    findings = json.loads(tpu("doctor -o json").stdout)["findings"]
    assert [one["message"] for one in findings if one["subject"] == "Versions"] == [
        f"Client {VERSION}, operator {VERSION}, CRDs {VERSION}, agents {VERSION}."
    ]
