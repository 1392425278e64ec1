from tpusystem_sandbox.light.nodes import LightNode
from tpusystem_sandbox.pools import NO_KUBELET, parse_pool


def hosts_of(pool):
    def node(name):
        status = {"capacity": pool.capacity(), "addresses": [{"type": "InternalIP", "address": "127.0.0.2"}]}
        return {"metadata": {"name": name, "labels": pool.node_labels(name)}, "status": status}

    return [LightNode.of(node(f"{pool.name}-{index}")) for index in range(pool.nodes)]


def test_a_pools_hosts_fill_its_slice_in_an_order_unrelated_to_their_names():
    pool = parse_pool("tpu7x:4x4x8", kubelet=False)

    hosts = hosts_of(pool)

    positions = [host.position for host in hosts]
    assert sorted(positions) == list(range(32)) != positions
    assert {host.shape for host in hosts} == {pool.shape}


def test_each_node_of_a_single_host_pool_is_a_whole_slice():
    hosts = hosts_of(parse_pool("v5e:2x4:8", nodes=3, kubelet=False))

    assert [(host.shape.hosts, host.position) for host in hosts] == [(1, 0)] * 3


def test_light_workers_are_kept_off_nodes_that_have_a_kubelet():
    assert NO_KUBELET not in parse_pool("v5e:4x4").node_labels("node-0")
