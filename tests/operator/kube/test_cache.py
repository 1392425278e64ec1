from tpusystem.model import labels
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.resources import NODES


def node(name, chips):
    metadata = {"name": name, "uid": name, "resourceVersion": "1"}
    return {"metadata": metadata, "status": {"allocatable": {labels.TPU_RESOURCE: chips}}}


def test_an_object_that_cannot_be_read_is_named_and_passed_over(caplog):
    cache = Cache(wake=lambda key: None, placement_changed=lambda: None)

    cache.put(NODES, node("odd", "1Gi"))
    cache.put(NODES, node("usual", "4"))

    assert list(cache.nodes) == ["usual"]
    assert "Cannot read nodes odd" in caplog.text
