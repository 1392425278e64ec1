import pytest

from tpusystem.model.errors import InvalidSpec
from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology


def plan(size="v5e-16", slices=1, **spec):
    return plan_replication(Replication.from_spec(spec), Topology.expected(resolve_shape(size), slices))


def batches(calls, input_batch, model_batch):
    return {"inputCalls": calls, "inputBatchSize": input_batch, "modelBatchSize": model_batch}


def test_by_default_each_device_is_a_replica_in_host_order():
    default = plan(inputMode=None, coresPerReplica=None)

    assert default.assignment.to_lists() == [[[replica // 4, replica % 4]] for replica in range(16)]
    assert default.warnings == ()
    assert default.to_status() == {
        "replicas": 16,
        "coresPerReplica": 1,
        "replicasPerHost": 4,
        "computationShape": [1, 1, 1, 1],
    }


def test_one_core_a_replica_when_asked_for_is_in_ring_order():
    assert plan(coresPerReplica=1).assignment.to_lists()[:4] == [[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]]


def test_one_replica_alone_means_a_single_core_and_warns():
    single = plan(replicas=1, trainBatchSize=7)

    assert single.assignment.to_lists() == [[[0, 0]]]
    assert single.to_status()["train"] == batches(1, 7, 7)
    assert "the other 15 are idle" in single.warnings[0]
    assert plan("v5e-1", replicas=1).warnings == ()


def test_a_replica_that_spans_hosts_is_fed_by_the_host_of_its_first_core():
    spanning = plan(coresPerReplica=8, replicas=2, trainBatchSize=64)

    assert spanning.assignment.replicas_by_feeding_host == {0: (0,), 1: (1,)}
    assert spanning.to_status()["train"] == batches(2, 32, 32)
    assert "replicasPerHost" not in spanning.to_status()


@pytest.mark.parametrize(
    ("input_mode", "cores", "train", "evaluation"),
    [
        ("PerCore", 1, batches(16, 4, 4), batches(4, 16, 4)),
        ("PerCore", 2, batches(4, 16, 8), batches(4, 16, 8)),
        ("PerHost", 1, batches(4, 16, 4), batches(4, 16, 4)),
        ("PerHostIterator", 2, batches(4, 8, 8), batches(4, 8, 8)),
        ("Broadcast", 1, batches(1, 64, 64), batches(1, 64, 64)),
    ],
)
def test_input_calls_and_batch_sizes(input_mode, cores, train, evaluation):
    sizes = {"trainBatchSize": 64, "evalBatchSize": 64, "predictBatchSize": 64}

    status = plan(inputMode=input_mode, coresPerReplica=cores, allowMultiHostEval=True, **sizes).to_status()

    assert (status["train"], status["eval"], status["predict"]) == (train, evaluation, evaluation)


def test_broadcast_and_the_cpu_are_exempt_from_the_rules_on_batches_and_hosts():
    assert plan(inputMode="Broadcast", predictBatchSize=7).to_status()["predict"] == batches(1, 7, 7)
    assert plan(evalOnTPU=False, evalBatchSize=7).to_status()["eval"] == batches(1, 7, 7)


def test_one_host_may_evaluate_without_leave():
    assert plan("v5e-4", evalBatchSize=8).to_status()["eval"] == batches(1, 8, 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"coresPerReplica": 3}, "coresPerReplica cannot be 3. Use 1, 2, 4, 8 or 16"),
        ({"coresPerReplica": True}, "cannot be True"),
        ({"size": "v5e-4", "slices": 4, "coresPerReplica": 8}, "a slice has only 4 cores. Use 1, 2 or 4."),
        ({"computationShape": [3, 1, 1, 1]}, "does not tile a slice's mesh, [4, 4, 1, 1]"),
        ({"computationShape": [10**20, 1, 1, 1]}, "does not tile"),
        ({"computationShape": [2, 2]}, "four positive numbers"),
        ({"computationShape": [2, 2, 0, 1]}, "four positive numbers"),
        ({"computationShape": [2, 2, 1, 1], "coresPerReplica": 2}, "has 4 cores, but coresPerReplica is 2"),
        ({"replicas": 8}, "replicas is 8, but 16 cores at 1 a replica make 16"),
        ({"replicas": 1, "coresPerReplica": 1}, "Set it to 16"),
        ({"trainBatchSize": 100}, "does not divide among 16 replicas. Use 96 or 112."),
        ({"trainBatchSize": 3}, "Use 16."),
        ({"trainBatchSize": 0}, "a positive whole number"),
        ({"evalBatchSize": 16}, "Set inputMode: Broadcast, or allowMultiHostEval"),
        ({"predictBatchSize": 16, "evalOnTPU": False}, "asks for predict on 4 hosts"),
        ({"evalOnTPU": "no"}, "Use true or false"),
        ({"inputMode": "perhost"}, "Use PerCore, PerHost, PerHostIterator or Broadcast"),
        ({"coresPerReplica": 4, "inputPartitionDims": [1, 2]}, "does not multiply to 4"),
        ({"batchSize": 16}, "replication has no field 'batchSize'"),
    ],
)
def test_a_bad_replication_is_refused_with_the_next_step(spec, message):
    with pytest.raises(InvalidSpec) as refusal:
        plan(**spec)

    assert message in str(refusal.value)
