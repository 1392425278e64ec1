import pytest

from tpusystem import InputCall, InvalidSpec, Replication, Topology, TPUContext, resolve_shape

TOPOLOGY = Topology.expected(resolve_shape("v5e", "4x4"))


def context(host=0, **spec):
    return TPUContext(TOPOLOGY, Replication.from_spec(spec), current_host=host)


def test_a_host_sees_the_counts_and_its_own_calls():
    train = context(host=2, coresPerReplica=2, trainBatchSize=64).with_mode("train")

    assert (train.num_hosts, train.num_cores, train.num_replicas, train.replicas_per_host) == (4, 16, 8, 2)
    assert train.input_calls == (InputCall(host=2, index=2, total=4, replicas=(6, 7), batch_size=16),)
    assert (train.global_batch_size, train.input_batch_size, train.model_batch_size) == (64, 16, 8)
    assert not train.runs_on_cpu


def test_a_replicas_core_has_a_host_and_an_ordinal():
    assert context(coresPerReplica=8).core_for_replica(1, 3) == (3, 1)
    with pytest.raises(IndexError, match="replicas are 0 to 1"):
        context(coresPerReplica=8).core_for_replica(-1)


@pytest.mark.parametrize(
    "name", ["mode", "runs_on_cpu", "input_calls", "input_batch_size", "model_batch_size"]
)
def test_what_depends_on_the_mode_is_an_error_before_one_is_set(name):
    modeless = context(trainBatchSize=16)
    modeless.with_mode("train")

    with pytest.raises(RuntimeError, match="with_mode"):
        getattr(modeless, name)


@pytest.mark.parametrize("mode", ["eval", "predict"])
def test_eval_and_predict_need_a_batch_size_and_leave_to_use_several_hosts(mode):
    with pytest.raises(InvalidSpec, match=f"Set replication.{mode}BatchSize"):
        context().with_mode(mode)
    with pytest.raises(InvalidSpec, match="allowMultiHostEval"):
        context().with_mode(mode, batch_size=32)
    assert context(allowMultiHostEval=True).with_mode(mode, batch_size=32).model_batch_size == 2


def test_training_without_a_batch_size_has_calls_but_no_sizes():
    train = context().with_mode("train")

    assert [call.batch_size for call in train.input_calls] == [None]
    with pytest.raises(InvalidSpec, match="no batch size"):
        _ = train.model_batch_size


@pytest.mark.parametrize("mode", ["eval", "export"])
def test_on_the_cpu_both_batches_are_global(mode):
    on_cpu = context(evalOnTPU=False).with_mode(mode, batch_size=7)

    assert (on_cpu.runs_on_cpu, on_cpu.input_batch_size, on_cpu.model_batch_size) == (True, 7, 7)
    assert context(evalOnTPU=False).with_mode(mode).runs_on_cpu


def test_without_a_tpu_every_mode_runs_on_the_cpu_and_eval_on_tpu_warns():
    with pytest.warns(UserWarning, match="evalOnTPU"):
        plain = TPUContext(replication=Replication(cores_per_replica=8, train_batch_size=7), use_tpu=False)

    train = plain.with_mode("train")

    assert (train.runs_on_cpu, train.num_replicas, train.model_batch_size) == (True, 1, 7)


def test_idle_cores_warn():
    with pytest.warns(UserWarning, match="15 are idle"):
        context(replicas=1)
