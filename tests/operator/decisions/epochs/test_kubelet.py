"""A worker's container ends, and the pod's status tells why, late and in steps, as a kubelet's does."""

import pytest

from tests.operator.simulation.world import ready
from tpusystem.api.common import rfc3339

OVER_ITS_LIMIT = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "


class Kubelet:
    """Takes the pod of worker 1 over from the world's own, which restarts a container at once."""

    def __init__(self, world):
        self._world, self.pod = world, world.workers()[1].pod
        start = world._start
        world._start = lambda pod: None if pod["metadata"]["name"] == self.pod else start(pod)
        world.kill_agent(world.pods()[self.pod].uid)

    def says(self, exit_reason="Error", restarts=0, seconds_ago=0, **status):
        ending = {"reason": exit_reason, "finishedAt": rfc3339(self._world.now - seconds_ago)}
        container = {"name": "worker", "state": {"terminated": ending}, "restartCount": restarts}
        pod = self._world.raw("pods", self.pod)
        self._world.api.change("pods", pod, status={"containerStatuses": [container], **status})
        return self._world.after(3)


def training(**spec):
    return ready("2x4").submit("train", **spec).settle()


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (OVER_ITS_LIMIT, "OutOfDisk"),
        ('Container worker exceeded its local ephemeral storage limit "1Gi". ', "OutOfDisk"),
        ('Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". ', "OutOfDisk"),
        ("The node was low on resource: ephemeral-storage. Container worker was using 90Gi. ", "OutOfDisk"),
        ("The node was low on resource: memory. Container worker was using 180Gi. ", "OutOfMemory"),
    ],
)
def test_an_eviction_for_what_the_run_used_is_its_own_failure(message, reason):
    kubelet = Kubelet(world := training())
    assert kubelet.says().after(20).runs["train"].status.phase == "Running"

    status = kubelet.says(phase="Failed", reason="Evicted", message=message).runs["train"].status

    assert (status.phase, status.reason, status.attempt, status.failure.worker) == ("Failed", reason, 1, 1)
    assert message.rstrip(". ") in status.message
    assert (world.status().phase, world.status().last_failure) == ("Ready", None)


def test_a_kubelet_that_never_says_why_is_not_waited_for_long():
    status = Kubelet(training()).says().after(40).runs["train"].status

    assert (status.failure.reason, status.interruptions) == ("AgentRestarted", 1)


def test_an_earlier_containers_death_explains_nothing():
    world = training()

    status = Kubelet(world).says("OOMKilled", seconds_ago=world.now).after(40).runs["train"].status

    assert status.failure.reason == "AgentRestarted"


def test_status_says_that_a_container_is_starting_again():
    kubelet = Kubelet(training(maxRestarts=1))

    status = kubelet.says("OOMKilled").status()

    assert (status.phase, status.hosts_ready) == ("Initializing", "0/2")
    assert f"The container of {kubelet.pod} ran out of memory" in status.condition("Ready").message


def test_a_pod_in_the_kubelets_back_off_is_replaced():
    kubelet = Kubelet(training(maxRestarts=1))

    world = kubelet.says("OOMKilled", restarts=1)

    assert kubelet.pod not in world.pods()
    assert (world.runs["train"].status.phase, world.runs["train"].status.attempt) == ("Running", 2)


def test_a_pod_that_a_restarted_node_has_ended_was_not_deleted():
    world = ready("2x4")
    lost = world.workers()[1]

    world.api.change("pods", world.raw("pods", lost.pod), status={"phase": "Failed"})

    failure = world.after(3).status().last_failure
    assert (failure.reason, [culprit.node for culprit in failure.culprits]) == ("NodeLost", [lost.node])
