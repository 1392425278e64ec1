"""`profile`, on a program that knows nothing of it. XProf's own reader opens the traces."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tpusystem
from tests.cluster.tenant import sharing, until
from tests.environments import run
from tpusystem.client.errors import ClusterError, ClusterWarning
from tpusystem.client.upload.tree import scan

# It does what the files in /shared tell it, and says so.
PROGRAM = """
import os, subprocess, sys, time
import jax

loader = "import jax, time; jax.devices('cpu'); print('loader is up', flush=True); time.sleep(3600)"
without_chips = {name: value for name, value in os.environ.items() if name != "TPUSYSTEM_SIMULATED_CHIPS"}
subprocess.Popen([sys.executable, "-c", loader], env=without_chips | {"JAX_PLATFORMS": "cpu"})
jax.distributed.initialize()

@jax.jit
def train_step(x):
    return jax.numpy.tanh(x @ x)

x = jax.numpy.ones((32, 32))
orders = {"start": lambda: jax.profiler.start_trace("/shared/own"), "stop": jax.profiler.stop_trace}
print("training", flush=True)
while not os.path.exists("/shared/end"):
    x = train_step(x).block_until_ready()
    time.sleep(0.02)
    for name in [name for name in orders if os.path.exists(f"/shared/{name}")]:
        orders.pop(name)()
        print("did", name, flush=True)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def tenant(module_tenant, shared):
    module_tenant.add_pool("v5e:2x4")
    module_tenant.system("demo", template=sharing(shared))
    module_tenant.run("demo", PROGRAM, name="train")
    for line in ("training", "loader is up"):
        module_tenant.wait_for_output("demo", line, count=2)
    return module_tenant


@pytest.fixture
def client(tenant):
    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as connected:
        yield connected


def xprof(command, folder, *options):
    return json.loads(run(Path(sys.executable).with_name("xprof"), command, folder, *options).stdout)


def test_the_trace_has_the_programs_steps_and_is_not_sent_with_the_next_run(tenant, tmp_path):
    done = tenant.tpu("profile", "train", "--seconds=1", "--workers=all", "--logdir=my traces", cwd=tmp_path)

    [folder] = (tmp_path / "my traces/plugins/profile").iterdir()
    events = xprof("list_xplane_events", folder, "--event_regex=train_step")
    assert done.stdout.endswith("  xprof --logdir='my traces'\n")
    assert [one["hostname"] for one in xprof("get_hosts", folder)["hosts"]] == ["worker-0", "worker-1"]
    assert "PjitFunction(train_step)" in json.dumps(events)
    assert not scan(tmp_path, ()).read_all()


def test_bad_requests_are_refused_and_leave_nothing(tenant, tmp_path):
    (tmp_path / "file").touch()
    for flag, cause in [
        ("--seconds=301", "at most 300 seconds"),
        ("--seconds=nan", "at most 300 seconds"),
        ("--workers=7", "There is no worker"),
        ("--logdir=file", "cannot be written"),
    ]:
        assert cause in tenant.tpu("profile", "demo", flag, cwd=tmp_path, check=False).stderr

    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def is_being_traced(client, folder):
    try:
        client.profile("train", 0.01, folder)
    except ClusterError as error:
        return "is being profiled by somebody else" in str(error)
    return False


def trace_until(client, folder, event):
    """A long trace, during which `event` is made to happen."""
    with ThreadPoolExecutor(1) as thread:
        tracing = [thread.submit(client.profile, "train", 300, folder)]

        def has_begun():
            # The probe may have come first.
            if tracing[-1].done():
                tracing.append(thread.submit(client.profile, "train", 300, folder))
            return is_being_traced(client, folder)

        until(has_begun)
        event.touch()
        return tracing[-1].result()


def test_the_programs_own_trace_comes_first(tenant, client, shared, tmp_path):
    with pytest.warns(ClusterWarning, match="because the program began a trace of its own"):
        [ours] = trace_until(client, tmp_path, shared / "start")
    with pytest.raises(ClusterError, match="is already profiling itself, into /shared/own"):
        client.profile("train", 1, tmp_path)
    (shared / "stop").touch()
    tenant.wait_for_output("demo", "did stop", count=2)

    for trace in (ours, *(shared / "own").rglob("*.xplane.pb")):
        assert b"/host:CPU" in trace.read_bytes()
    assert any(b"train_step" in trace.read_bytes() for trace in (shared / "own").rglob("*.xplane.pb"))


def test_a_program_that_ends_meanwhile_still_gives_its_trace(tenant, client, shared, tmp_path):
    with pytest.warns(ClusterWarning, match="because the program ended"):
        [trace] = trace_until(client, tmp_path, shared / "end")

    assert b"/host:CPU" in trace.read_bytes()
    assert (tenant.finished("train")["phase"], tenant.finished("train")["attempt"]) == ("Succeeded", 1)
    assert "is not running" in tenant.tpu("profile", "train", check=False).stderr
