import pytest

from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.pools import parse_pool


@pytest.mark.parametrize(
    ("spec", "name", "nodes", "chips"),
    [
        ("v5e:4x4", "v5e-4x4", 4, "4"),
        ("v5e:2x4:8", "v5e-2x4", 1, "8"),
        ("v5litepod-16", "v5e-4x4", 4, "4"),
        ("cpu", "cpu", 1, None),
    ],
)
def test_a_spec_gives_the_nodes_and_their_chips(spec, name, nodes, chips):
    pool = parse_pool(spec)

    assert (pool.name, pool.nodes, pool.capacity().get("google.com/tpu")) == (name, nodes, chips)


def test_tpu_nodes_look_like_gkes():
    pool = parse_pool(
        "v5e:4x4", "a", labels={"cloud.google.com/gke-spot": "true"}, taints=["x/y=z:NoExecute"]
    )

    assert pool.node_labels("a-0").items() >= {
        ("cloud.google.com/gke-tpu-accelerator", "tpu-v5-lite-podslice"),
        ("cloud.google.com/gke-tpu-topology", "4x4"),
        ("cloud.google.com/gke-nodepool", "a"),
        ("cloud.google.com/gke-spot", "true"),
    }
    assert pool.node_taints() == [
        {"key": "google.com/tpu", "value": "present", "effect": "NoSchedule"},
        {"key": "x/y", "value": "z", "effect": "NoExecute"},
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"spec": "v5e:3x3"}, "nearest shapes"),
        ({"spec": "v5e:2x4:many"}, "is not a pool"),
        ({"spec": ""}, "is not a pool"),
        ({"spec": "v5e:4x4", "nodes": 8}, "one slice of 4 nodes"),
        ({"spec": "cpu", "nodes": 0}, "at least one node"),
        ({"spec": "cpu", "name": "../up"}, "is not a pool name"),
        ({"spec": "cpu", "taints": ["a=b"]}, "is not a taint"),
    ],
)
def test_bad_requests_say_what_is_wrong(arguments, words):
    with pytest.raises(SandboxError, match=words):
        parse_pool(**arguments)
