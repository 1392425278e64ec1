"""Pools that start with no nodes, and that the sandbox's autoscaler grows for pending pods."""

import pytest

from tests.cluster.tenant import condition, until

SHAPE = {"accelerator": "v4", "topology": "2x2x2"}


@pytest.fixture
def add_pools(tenant):
    def add(count, **options):
        for number in range(count):
            name = f"{tenant.namespace}-{number}"
            tenant.sandbox.add_autoscaled_pool("v4:2x2x2", name, **options)
            tenant.pools[name] = []

    return add


def scale_ups(tenant):
    return [event["message"] for event in tenant.list("events") if event["reason"] == "TriggeredScaleUp"]


def test_one_slice_grows_one_pool_which_goes_again_when_the_system_is_shut_down(tenant, add_pools):
    add_pools(2, boot_seconds=1, idle_seconds=5)

    tenant.system("one", **SHAPE)
    [pool] = tenant.ready("one")["slices"][0]["nodePools"]
    tenant.edit("one", state="Shutdown")

    assert len(scale_ups(tenant)) == 1
    until(lambda: not tenant.list("nodes", "-l", f"cloud.google.com/gke-nodepool={pool}"))


def test_three_slices_come_up_from_zero(tenant, add_pools):
    add_pools(3, boot_seconds=1)

    tenant.system("three", **SHAPE, slices=3, afterChecks="Release")
    status = tenant.wait("three", lambda status: status["phase"] == "Released")

    assert status["topology"]["hosts"] == 6
    assert "lastFailure" not in status


def test_pools_that_never_come_are_all_asked_for_at_once_and_waited_for_without_a_failure(tenant, add_pools):
    add_pools(4, boot_seconds=None)

    tenant.system("never", **SHAPE, slices=3, timeouts={"initializeSeconds": 1})
    until(lambda: len(set(scale_ups(tenant))) == 3, lambda: scale_ups(tenant))
    status = tenant.wait("never", lambda status: condition(status, "Ready")["reason"] == "Unschedulable")

    assert (status["phase"], "lastFailure" in status) == ("Pending", False)
    assert "Waiting for 3 whole, free node pools of v4 2x2x2" in condition(status, "Ready")["message"]
