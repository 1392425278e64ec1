import numpy
import pytest

import tpusystem
from tests.cluster.tenant import workers
from tests.conformance.clusters import SYSTEM
from tpusystem.client.session.errors import RemoteError


def test_a_session_keeps_its_arrays_through_an_error_and_can_be_traced(tenant, tmp_path, capsys):
    hosts, offset = len(workers(tenant.status(SYSTEM))), 100
    client = tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig)

    with client, client.session(SYSTEM, timeout=tenant.patience) as session:
        session.execute("""
            import jax
            mesh = jax.sharding.Mesh(jax.devices(), "x")
            sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
            x = jax.jit(lambda: jax.numpy.arange(8 * jax.device_count()), out_shardings=sharding)()
            print("placed")
        """)
        with pytest.raises(RemoteError, match="ZeroDivisionError") as failure:
            session.execute("1 / 0")
        whole = session.evaluate("x")[0]
        indexes = session.evaluate("jax.process_index()")
        called = session.call(lambda number: number + offset, 1)
        traces = client.profile(SYSTEM, 1, tmp_path, workers="all")
        run = session.run

    numpy.testing.assert_array_equal(whole, numpy.arange(8 * tenant.status(SYSTEM)["topology"]["devices"]))
    assert (indexes, called) == (list(range(hosts)), 101)
    assert [one.processes for one in failure.value.raised] == [tuple(range(hosts))]
    assert capsys.readouterr().out == "placed\n"
    assert [b"/host:CPU" in trace.read_bytes() for trace in traces] == [True] * hosts
    assert tenant.finished(run.name)["reason"] == "SessionEnded"
