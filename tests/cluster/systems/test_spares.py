"""The example trainer on real JAX, through the loss and the return of whole slices."""

import json
import re
import time

import pytest

import tpusystem
from tests.cluster.tenant import holds, sharing, until, workers
from tests.environments import ROOT

TRAIN = ["python", "train.py", "--log-every=1"]
# So that the disturbed run cannot end before it has grown.
ENDLESS = "--steps=100000"
CHECKPOINTS = ["--checkpoints", "--step-seconds=0.3"]
NOTE_THE_POD = ["sh", "-c", "echo $TPUSYSTEM_POD_UID >> /shared/set-up"]
STEPPING = """
import time
import jax, optax, psutil
jax.distributed.initialize()
print("began at", psutil.Process().create_time())
step, x = jax.jit(lambda x: x + 1), 0.0
while True:
    x = step(x).block_until_ready()
    time.sleep(0.05)
"""


def losses(lines):
    found = (re.fullmatch(r"step (\d+) loss (\S+)", line.text) for line in lines)
    return [(int(step[1]), float(step[2])) for step in found if step]


@pytest.mark.filterwarnings("ignore:The end of the output of attempt [12] ")
def test_two_slices_and_a_spare_lose_one_then_another_regain_both_and_train_as_if_undisturbed(
    tenant, tmp_path
):
    tmp_path.chmod(0o777)
    for name in "abc":
        tenant.add_pool("v5e:2x2", f"spot-{name}")
    spec = {"slices": 2, "spareSlices": 1, "recovery": {"growAfterSeconds": 1}, "runsFolder": "/shared/runs"}
    spec["localCheckpoints"] = {"size": "64Mi"}
    tenant.system(
        "spot", topology="2x2", template=sharing(tmp_path), replication={"trainBatchSize": 96}, **spec
    )
    tenant.wait("spot", lambda status: holds(status, "SparesReady") and holds(status, "Ready"))
    client = tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig)
    options = {"directory": ROOT / "examples" / "train", "start": "Warm"}

    run = client.run("spot", [*TRAIN, ENDLESS, *CHECKPOINTS], min_slices=1, setup=NOTE_THE_POD, **options)
    output, lines = run.output(), []

    def until_it_saves(attempt):
        for line in output:
            lines.append(line)
            if len(losses(one for one in lines if one.attempt == attempt)) >= 5:
                return
        raise AssertionError(run.status())

    def lose_slice_0():
        tenant.remove_pool(tenant.status("spot")["slices"][0]["nodePools"][0])

    until_it_saves(attempt=1)
    tenant.wait("spot", lambda status: "is set up" in status["spares"][0]["message"])
    pods = tenant.pod_uids("spot")
    assert re.search(r"spare +2 +spot-. +Ready", tenant.tpu("status", "spot").stdout)
    lose_slice_0()
    until_it_saves(attempt=2)
    assert {tenant.get("pod", one["pod"])["metadata"]["uid"] for one in workers(tenant.status("spot"))} < pods
    assert sorted((tmp_path / "set-up").read_text().split()) == sorted(pods)

    lose_slice_0()
    until_it_saves(attempt=3)
    shown = json.loads(tenant.tpu("topology", "spot", "--by=replica", "-o", "json").stdout)
    assert (shown["topology"]["hosts"], len(shown["replication"]["assignment"])) == (1, 4)
    for name in "de":
        tenant.add_pool("v5e:2x2", f"spot-{name}")
    until_it_saves(attempt=4)
    run.cancel()
    lines += output

    status = run.status()
    assert [record.slices for record in status.history] == [2, 2, 1, 2]
    assert (status.interruptions, status.restarts) == (2, 0)
    assert any(line.text == "training 4 replicas on 1 hosts, batch 96" for line in lines)
    assert any(line.attempt == 3 and line.text.endswith("after SIGTERM, and stops.") for line in lines)
    assert any(line.attempt == 3 and re.search(r"restored step \d+ from memory", line.text) for line in lines)
    steps = {step for step, _ in losses(lines)}
    assert steps == set(range(1, len(steps) + 1))
    assert {line.attempt for line in run.output()} >= {3, 4}
    until(lambda: holds(tenant.status("spot"), "SparesReady"))
    assert "SPARE" in tenant.tpu("usage").stdout

    undisturbed = dict(losses(client.run("spot", [*TRAIN, f"--steps={len(steps)}"], **options).output()))
    for step, loss in losses(lines):
        assert loss == pytest.approx(undisturbed[step], abs=2e-4), step


@pytest.mark.filterwarnings("ignore:The end of the output of attempt 1 ")
def test_a_spare_takes_over_a_primed_run_in_an_interpreter_that_was_waiting(tenant):
    for name in "ab":
        tenant.add_pool("v5e:2x2", f"primed-{name}")
    tenant.system("primed", topology="2x2", spareSlices=1)
    tenant.wait("primed", lambda status: holds(status, "SparesReady") and holds(status, "Ready"))
    client = tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig)
    run = client.run("primed", ["python", "step.py"], files={"step.py": STEPPING}, start="Primed")
    before = tenant.wait("primed", lambda status: "is set up" in status["spares"][0]["message"])
    spare = before["spares"][0]["workers"][0]["pod"]
    set_up_at = time.time()

    # A process's start is known to within a second.
    time.sleep(2)
    tenant.remove_pool(before["slices"][0]["nodePools"][0])

    lines = (line.text for line in run.output() if line.attempt == 2)
    first = next(text for text in lines if text.startswith(("began at", "tpusystem: Starting over")))
    run.cancel()
    assert workers(tenant.status("primed"))[0]["pod"] == spare
    assert first.startswith("began at") and float(first.split()[-1]) < set_up_at + 1
