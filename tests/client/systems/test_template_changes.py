from tests.cluster.tenant import sharing
from tpusystem.client.systems.template_changes import dropped

OLD = sharing("/data", TOKEN="private")
OLD["spec"] |= {"serviceAccountName": "trainer", "tolerations": [{"key": "spot"}]}
OLD["spec"]["containers"].append({"name": "proxy", "image": "proxy:1"})


def test_all_that_goes_is_named_and_no_value_is():
    assert dropped(OLD, {"spec": {"nodeSelector": {"zone": "a"}}}) == [
        "spec.containers[worker].env[TOKEN]",
        "spec.containers[worker].volumeMounts[/shared]",
        "spec.containers[proxy]",
        "spec.volumes[shared]",
        "spec.serviceAccountName",
        "spec.tolerations[spot]",
    ]


def test_a_changed_or_added_value_drops_nothing():
    assert dropped(sharing("/data", TOKEN="a"), sharing("/other", MORE="b", TOKEN="c")) == []
    assert dropped(None, OLD) == []
