import json

import pytest

import tpusystem
from tpusystem.client.errors import ClusterError


def kubeconfig(path, name, **context):
    content = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, **context}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
    }
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    first, second = kubeconfig(tmp_path / "a", "one", namespace="team"), kubeconfig(tmp_path / "b", "two")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path / 'absent'}:{second}")


def target(*args, **options):
    client = tpusystem.connect(*args, **options)
    return client.server.address, client.namespace


def test_the_cluster_and_namespace_are_those_that_kubectl_would_use(two_files):
    assert target() == ("https://one.invalid", "team")
    assert target("mine") == ("https://one.invalid", "mine")
    assert target(context="two") == ("https://two.invalid", "default")


def test_an_unknown_context_is_answered_with_the_known(two_files):
    with pytest.raises(ClusterError, match=r"no context 'tow'\. Choose one or two"):
        tpusystem.connect(context="tow")


@pytest.mark.parametrize("content", ["", "a: [", "just text", "contexts: [1]"])
def test_a_malformed_file_is_named(tmp_path, content):
    (tmp_path / "config").write_text(content)

    with pytest.raises(ClusterError, match=r"^The kubeconfig .*/config cannot be used: .*$"):
        tpusystem.connect(kubeconfig=tmp_path / "config")
