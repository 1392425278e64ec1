import json
import zipfile
from pathlib import Path

import pytest

from tests.environments import Environment
from tpusystem.model import wire
from tpusystem.model.reports import Report, Stage
from tpusystem_operator.manifests import bundle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def only_jax(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("only-jax") / "venv").install("jax")
    assert environment.packages() == {"jax", "jaxlib", "ml-dtypes", "numpy", "opt-einsum", "scipy"}
    return environment


@pytest.fixture
def agent_zip(tmp_path):
    path = tmp_path / "agent.zip"
    path.write_bytes(bundle.agent().data)
    return path


def test_the_agent_verifies_a_host_with_only_jax_installed(only_jax, agent_zip, tmp_path):
    with zipfile.ZipFile(agent_zip) as archive:
        archive.extractall(tmp_path / "lib")
    variables = {"PYTHONPATH": str(tmp_path / "lib"), wire.CPU_DEVICES: "4"}

    done = only_jax.run(
        only_jax.python, Path(__file__).with_name("lone_worker.py"), tmp_path, variables=variables
    )

    report = wire.decode(Report, json.loads(done.stdout.splitlines()[-1]))
    assert (report.stage, report.fault) == (Stage.VERIFIED, None)
    assert len(report.host.coordinates) == 4
    assert report.rates.keys() == {"Matmul", "AllReduce"}


def bootstrap(environment, agent_zip):
    arguments = [agent_zip, bundle.agent().sha256, agent_zip.with_name("lib")]
    return environment.run(environment.python, "-c", bundle.BOOTSTRAP, *arguments, check=False)


def test_the_pods_command_starts_the_agent_that_it_was_made_for(only_jax, agent_zip):
    done = bootstrap(only_jax, agent_zip)

    # Outside a pod, the agent gets as far as asking which pod it is.
    assert wire.POD_UID in done.stderr
    assert str(agent_zip.with_name("lib") / "tpusystem_agent") in done.stderr


def test_the_pods_command_unpacks_no_other_zip(only_jax, agent_zip):
    with zipfile.ZipFile(agent_zip, "a") as archive:
        archive.writestr("extra.py", "")

    done = bootstrap(only_jax, agent_zip)

    assert done.returncode
    assert "does not hold the agent that this pod was made for" in done.stderr
    assert not agent_zip.with_name("lib").exists()
