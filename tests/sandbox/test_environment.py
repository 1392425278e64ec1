import pytest

from tpusystem_sandbox.kubelet.environment import expand, field_value


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)/$(A)", "1/1"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$(B) $A $(A", "$(B) $A $(A"),
        ("$(C)", "$(A)"),
    ],
)
def test_references_expand_as_in_kubernetes(text, expanded):
    assert expand(text, {"A": "1", "C": "$(A)"}) == expanded


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("metadata.labels['a.b/c']", "d"),
        ("metadata.annotations['absent']", ""),
        ("metadata.labels", 'a.b/c="d"\ne="f"'),
        ("status.podIPs", "127.16.128.1"),
    ],
)
def test_the_downward_api_reads_the_pod(path, value):
    pod = {"metadata": {"labels": {"e": "f", "a.b/c": "d"}}, "status": {"podIP": "127.16.128.1"}}

    assert field_value(pod, path) == value
