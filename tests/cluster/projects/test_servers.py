"""The examples that serve, and a server that waits or hangs, with real JAX behind a real Service."""

import json
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.cluster.tenant import until
from tests.environments import ROOT

EXAMPLE = ROOT / "examples" / "serve"
# Its other host waits in a collective. `stall` makes process 0 stop in the middle of a request.
WAITS = """
import socket, sys, time
import jax, numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all
jax.distributed.initialize()
index, count, address = sys.argv[1:]
assert (int(index), int(count)) == (jax.process_index(), jax.process_count())
broadcast_one_to_all(np.int32(0))
while jax.process_index():
    broadcast_one_to_all(np.int32(0))
server, kept_alive = socket.create_server((address, 8000)), []
def stall():
    time.sleep(1000)
while True:
    # The readiness check connects too.
    if kept_alive and time.monotonic() > answered_at + 16:
        print("idle for twice the timeout")
    client = server.accept()[0]
    if (request := client.recv(10)) == b"stall":
        stall()
    elif request:
        client.sendall(b"%d" % broadcast_one_to_all(np.int32(7)))
        kept_alive.append(client)
        answered_at = time.monotonic()
"""


def start(tenant, name, topology):
    tenant.add_pool(f"v5e:{topology}:4")
    tenant.system(name, topology=topology, chipsPerHost=4)


def serving(tenant, run, attempt=1):
    tenant.wait(
        run,
        lambda status: status.get("attempt") == attempt and status.get("serving", {}).get("ready"),
        "tpur",
    )
    return until(
        lambda: (one := tenant.get("service", run)["spec"]) and len(one["selector"]) > 1 and one["clusterIP"]
    )


def sample(address):
    def probe():
        with (
            suppress(OSError),
            urlopen(f"http://{address}:8000/sample?prompt=the+quick&temperature=0") as answer,
        ):
            return json.load(answer)["texts"]

    return until(probe)


def kill_process_0(tenant, run):
    pids = tenant.pids(tenant.status(run, "tpur")["outputPod"])
    for pid in pids[1:]:
        with suppress(OSError):
            if ".py\0" in Path(f"/proc/{pid}/cmdline").read_text():
                os.kill(pid, signal.SIGKILL)


def test_a_trained_model_is_served_and_a_trainer_and_its_sampler_survive_each_other(tenant):
    def run(system, name, *words):
        tenant.tpu("run", system, "-d", f"--name={name}", "--max-restarts=3", *words, cwd=EXAMPLE)

    def steps():
        return tenant.output("learner").count("% vowels")

    tenant.add_storage()
    start(tenant, "demo", "2x4")
    start(tenant, "learner", "2x2")
    run("demo", "train", "--", "python", "train.py")
    weights = "$(TPUSYSTEM_INPUT_DIR)/train/weights.npz"
    run(
        "demo",
        "sampler",
        "--after=train",
        "--serve=8000",
        "--readiness-path=/health",
        "--",
        "python",
        "serve.py",
        weights,
    )
    address = serving(tenant, "sampler")
    assert sample(address) == [" brown fox jumps over the lazy d"] * 8

    run("learner", "learn", "--", "python", "reinforce.py", "sampler:8000", "1000000")
    until(lambda: steps() > 5)
    kill_process_0(tenant, "sampler")
    assert serving(tenant, "sampler", attempt=2) == address
    before = steps()
    until(lambda: steps() > before + 5)
    assert tenant.status("learn", "tpur")["attempt"] == 1

    kill_process_0(tenant, "learn")
    tenant.wait_for_output("learner", "[learn/2] Step", 5)
    tenant.wait_for_output("learner", "100% vowels")
    assert tenant.status("sampler", "tpur")["attempt"] == 2


def test_waiting_for_requests_is_no_hang_and_a_request_that_hangs_is_one(tenant):
    start(tenant, "demo", "2x4")
    places = [f"$(TPUSYSTEM_{name})" for name in ("PROCESS_INDEX", "WORLD_SIZE", "LEADER_ADDRESS")]
    limits = {"hangTimeoutSeconds": 8, "maxInterruptions": 0, "gracePeriodSeconds": 0}
    run = tenant.run("demo", WAITS, command=["python", "main.py", *places], serve={"port": 8000}, **limits)
    address = serving(tenant, run)

    with socket.create_connection((address, 8000)) as idle, socket.socket() as stuck:
        idle.sendall(b"ask")
        assert idle.recv(10) == b"7"
        tenant.wait_for_output("demo", "twice the timeout")
        assert "waiting for requests" in tenant.tpu("why", run).stdout
        stuck.connect((address, 8000))
        stuck.sendall(b"stall")
        status = tenant.finished(run)

    assert (status["reason"], status["failure"]["pod"]) == ("HostStuck", status["outputPod"])
    assert "stall, main.py" in status["failure"]["message"]
    until(lambda: not tenant.list("services"))


@pytest.mark.parametrize(
    ("address", "path", "words"),
    [
        ("127.0.0.1", None, "of localhost alone"),
        ("$(TPUSYSTEM_LEADER_ADDRESS)", "/health", "/health, with 404"),
    ],
)
def test_a_server_that_its_service_cannot_reach_is_told_why(tenant, address, path, words):
    with socket.create_server(("127.0.0.1", 0)) as free:
        serve = {"port": free.getsockname()[1]} | ({"readinessPath": path} if path else {})
    start(tenant, "demo", "2x2")

    run = tenant.run(
        "demo", command=["python", "-m", "http.server", "-b", address, "$(TPUSYSTEM_SERVE_PORT)"], serve=serve
    )

    status = tenant.wait(run, lambda status: "warning" in status, "tpur")
    assert words in status["warning"] and not status["serving"]["ready"]
