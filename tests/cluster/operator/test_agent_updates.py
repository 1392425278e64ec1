"""`helm upgrade` to builds with other agents, in the middle of a queue."""

import shutil
from pathlib import Path

import pytest

import tpusystem_agent
from tests.cluster import replicas
from tests.cluster.tenant import condition, sharing, until

PROGRAM = """
import os, pathlib, time
import jax, numpy, tpusystem_agent
from jax.experimental.multihost_utils import process_allgather

name = os.environ["TPUSYSTEM_RUN_NAME"]
jax.distributed.initialize()
print(name, "began")
while name == "first" and not pathlib.Path("/shared/finish").exists():
    time.sleep(0.1)
weights = pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], f"weights-{jax.process_index()}")
weights.write_bytes(os.urandom(99999))
hosts = process_allgather(numpy.ones(1)).size
# In one piece, since other threads may still be printing gloo's greetings.
print(f"{name} had {getattr(tpusystem_agent, 'BUILD', 'the first')} on {hosts}")
"""
BROKEN = "raise ImportError('this build is broken')"
# It holds the update up, so that the test can kill the operator in the middle of it.
SLOW = """
import os, time
BUILD = "the new"
open(f"/shared/updating-{os.environ['HOSTNAME']}", "w").close()
while not os.path.exists("/shared/update"):
    time.sleep(0.1)
"""


@pytest.fixture
def upgrade_to(tenant, tmp_path):
    sandbox = tenant.sandbox

    def upgrade_to(tag, code):
        package = shutil.copytree(tpusystem_agent.__path__[0], tmp_path / tag / "tpusystem_agent")
        Path(package, "__init__.py").write_text(code)
        sandbox.add_image(f"build:{tag}", tmp_path / tag)
        old = set(replicas.operator_pods(sandbox))
        sandbox.install_operator({"image": {"repository": "build", "tag": tag}, "replicas": 1})
        until(lambda: not any(sandbox.container_pids("tpusystem", pod) for pod in old))

    yield upgrade_to
    sandbox.install_operator()
    replicas.wait_until_caught_up(sandbox)


def test_a_queue_outlasts_a_bad_update_and_a_good_one_in_which_the_operator_dies(
    tenant, upgrade_to, tmp_path
):
    (shared := tmp_path / "shared").mkdir()
    tenant.add_pool("v5e:2x4")
    tenant.system("demo", template=sharing(shared))
    tenant.run("demo", PROGRAM, name="first")
    tenant.wait_for_output("demo", "first began", count=2)
    tenant.run("demo", PROGRAM, name="plain")
    tenant.run("demo", PROGRAM, name="with-setup", setup=["true"], priority=-1)
    agents = {pod["metadata"]["uid"]: tenant.pids(pod["metadata"]["name"])[0] for pod in tenant.pods("demo")}

    upgrade_to("broken", BROKEN)
    (shared / "finish").touch()
    tenant.finished("plain")
    tenant.wait("demo", lambda status: "this build is broken" in condition(status, "Ready")["message"])
    assert tenant.status("with-setup", "tpur")["phase"] == "Queued"

    upgrade_to("slow", SLOW)
    until(lambda: len(list(shared.glob("updating-*"))) == 2)
    replicas.kill_leader(tenant.sandbox)
    (shared / "update").touch()
    tenant.run("demo", PROGRAM, name="warm", start="Warm", priority=-2)

    for name, build in {"first": "first", "plain": "first", "with-setup": "new", "warm": "new"}.items():
        status = tenant.finished(name)
        assert (status["phase"], status["attempt"]) == ("Succeeded", 1), status
        assert tenant.output("demo").count(f"{name} had the {build} on 2") == 2, tenant.output("demo")
    pods = tenant.pods("demo")
    assert {pod["metadata"]["uid"]: tenant.pids(pod["metadata"]["name"])[0] for pod in pods} == agents
    assert "lastFailure" not in tenant.ready("demo")
    tenant.tpu("cp", "first:", tmp_path / "fetched")
    assert {path.name: path.stat().st_size for path in (tmp_path / "fetched").iterdir()} == {
        "weights-0": 99999,
        "weights-1": 99999,
    }
