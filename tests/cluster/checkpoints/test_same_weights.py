"""The soak's trainer, with Flax and Grain, on two slices of one host and a spare."""

import re

import pytest

from benchmarks.soak.training.trial import KINDS, Training

# An operator's death would disturb the tests that share the cluster.
FURTHER = [kind for kind in KINDS if kind != "operator-killed"]


@pytest.mark.parametrize(
    "kinds",
    [["kill-in-a-save", "agent-killed", "slice-lost"], pytest.param(FURTHER, marks=pytest.mark.long)],
    ids=["three faults", "each kind"],
)
def test_a_disturbed_run_ends_with_the_same_weights_bit_for_bit(tenant, tmp_path, request, kinds):
    tenant.add_storage()
    training = Training(tenant.sandbox, tenant.namespace, tmp_path, "2x2")
    request.addfinalizer(training.remove_pools)
    training.set_up()

    training.start("disturbed")
    for host, kind in enumerate(kinds):
        training.strike(kind, host)
    disturbed, status = training.finish()
    [weights] = disturbed
    training.start("undisturbed", int(weights.split()[0]))

    assert training.finish()[0] == disturbed
    assert (status.phase, status.checkpoint.step) == ("Succeeded", int(weights.split()[0]))
    assert status.time.checkpointing is not None and not status.time.unknown
    log = tenant.tpu("logs", "disturbed", "--workers=all", check=False).stderr
    assert len(re.findall(r"restored step \d+ from memory", log)) >= 2
    assert "which 1 of 2 hosts got from a peer" in log
