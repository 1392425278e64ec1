from tpusystem.model import labels
from tpusystem_operator.kube import NODES
from tpusystem_operator.mirror import Mirror


def node(name, chips):
    metadata = {"name": name, "uid": name, "resourceVersion": "1"}
    return {"metadata": metadata, "status": {"allocatable": {labels.TPU_RESOURCE: chips}}}


def test_an_object_that_cannot_be_read_is_named_and_passed_over(caplog):
    mirror = Mirror(wake=lambda key: None, pools_changed=lambda: None)

    mirror.put(NODES, node("odd", "1Gi"))
    mirror.put(NODES, node("usual", "4"))

    assert list(mirror.nodes) == ["usual"]
    assert "Cannot read nodes odd" in caplog.text
