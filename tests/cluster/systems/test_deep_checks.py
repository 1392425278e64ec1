"""`check --deep` with real JAX, on sound simulated hardware and on hardware with faults."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.tenant import until, workers

NAME = "deep"
# A check ends as soon as it finds a wrong chip or a run arrives, so no test waits for this long.
UNTIL_INTERRUPTED = "1h"


@pytest.fixture(scope="module")
def held(module_tenant):
    module_tenant.add_pool("v6e:2x4:4", "deep")
    module_tenant.system(NAME, "v6e", "2x4", nodePools=["deep"])
    return module_tenant


def check_deeply(tenant, length, name=NAME):
    done = tenant.tpu("check", name, "--deep", "--for", length, "-o", "json", check=False)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == (not result["passed"])
    return result


def check_with_fault(tenant, kind, node, length, name=NAME):
    tenant.sandbox.fault(kind, node)
    try:
        return check_deeply(tenant, length, name)
    finally:
        tenant.sandbox.clear_fault(node)


def report_on(tenant, node, reason):
    until(lambda: reason in tenant.tpu("suspects", node, check=False).stdout)
    return " ".join(tenant.tpu("suspects", node).stdout.split())


@pytest.fixture(scope="module", autouse=True)
def no_suspects_left(sandbox):
    yield
    sandbox.kubectl("delete", "tpususpects", "--all")


def test_a_sound_system_passes_each_time(held):
    held.ready(NAME)

    first = check_deeply(held, "1s")
    second = held.tpu("check", NAME, "--deep", "--for", "1s").stdout

    assert (first["passed"], first["links"], first["sdcChecker"]) == (True, 10, False), first
    assert first["steps"] >= 16
    assert "Passed. Every chip gave the same results" in second
    assert "SDC checker was off" in second
    assert held.status(NAME)["deepCheck"]["request"] != first["request"]
    assert "lastFailure" not in held.ready(NAME)


def test_a_run_does_not_wait_for_a_deep_check_which_then_begins_again(held):
    before = held.ready(NAME)

    def is_checking(status):
        return "deepCheck" in status.get("launch", {})

    held.kubectl("annotate", "--overwrite", "tpus", NAME, "tpusystem.dev/deep-check=long:3600")
    held.wait(NAME, is_checking)
    run = held.finished(held.run(NAME, "import jax; jax.distributed.initialize(); jax.devices()"))

    assert (run["phase"], run["attempt"]) == ("Succeeded", 1), run
    after = held.wait(NAME, is_checking)
    assert after.get("deepCheck") == before.get("deepCheck")
    assert "lastFailure" not in after

    held.kubectl("annotate", "tpus", NAME, "tpusystem.dev/deep-check-")
    held.edit(NAME, initializeToken="without the check")
    assert not is_checking(held.ready(NAME, after["epoch"]))


@pytest.mark.parametrize(("change", "words"), [("-", "has stopped"), ("=other:1", "has replaced")])
def test_who_waits_for_a_long_check_hears_that_it_was_cut_short(held, change, words):
    held.ready(NAME)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(held.tpu, "check", NAME, "--deep", "--for", UNTIL_INTERRUPTED, check=False)
        until(lambda: "It runs its steps for 3,600 s" in " ".join(held.tpu("status", NAME).stdout.split()))
        held.kubectl("annotate", "--overwrite", "tpus", NAME, f"tpusystem.dev/deep-check{change}")

    assert waiter.result().returncode == 1 and words in waiter.result().stderr
    held.kubectl("annotate", "tpus", NAME, "tpusystem.dev/deep-check-")
    held.wait(NAME, lambda status: status["phase"] == "Ready" and "deepCheck" not in status.get("launch", {}))


def test_a_slow_link_is_named_by_its_two_ends(held):
    nodes = [worker["node"] for worker in workers(held.ready(NAME))]

    result = check_with_fault(held, "slow-link", nodes[1], "1s")

    [link] = result["slowLinks"]
    assert sorted(host["node"] for host in link["hosts"]) == sorted(nodes)
    assert math.dist(*link["chips"]) == 1
    assert "wrongChips" not in result
    for node in nodes:
        assert node in result["message"]
        assert "The link between" in report_on(held, node, "SlowLink")


def test_a_chip_that_is_wrong_once_in_fifty_steps_is_named_and_recorded(held):
    victim = workers(held.ready(NAME))[0]

    result = check_with_fault(held, "flaky-chip", victim["node"], UNTIL_INTERRUPTED)

    [chip] = result["wrongChips"]
    assert (chip["host"]["node"], chip["wrongSteps"], result["steps"]) == (victim["node"], 1, 64)
    # The fault is on the node's last device.
    assert (chip["chip"][0] % 2, chip["chip"][1] % 2) == (1, 1)
    place = "({}, {}, {})".format(*chip["chip"])
    assert f"The chip at {place} was wrong in 1 of 64 steps." in report_on(held, victim["node"], "WrongChip")
    [row] = [line for line in held.tpu("suspects").stdout.splitlines() if "WrongChip" in line]
    assert {victim["node"], "Suspected"} <= set(row.split())


def test_links_between_slices_are_timed_too(tenant):
    pools = [tenant.add_pool("v5e:2x2") for _ in range(3)]
    tenant.system("wide", "v5e", "2x2", slices=3, nodePools=pools)
    node = workers(tenant.ready("wide"))[2]["node"]

    result = check_with_fault(tenant, "slow-link", node, "1s", "wide")

    assert result["links"] == 3 * 4 + 3
    [link] = result["slowLinks"]
    assert [host["slice"] for host in link["hosts"]] in ([0, 2], [1, 2])
    assert (link["hosts"][1]["node"], link["chips"]) == (node, [[0, 0, 0]] * 2)
    assert "wrongChips" not in result
