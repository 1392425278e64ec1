import pytest

from tpusystem_operator.kube.resources import CONFIG_MAPS


@pytest.mark.parametrize("name", ["../../team-b/configmaps/x", "../../../pods?x=", "..", ".", ""])
def test_a_name_cannot_lead_to_another_path(name):
    with pytest.raises(ValueError, match="not the name of an object"):
        CONFIG_MAPS.path("team-a", name)


def test_a_name_stays_one_segment():
    assert CONFIG_MAPS.path("a?b", "c#d%2F") == "/api/v1/namespaces/a%3Fb/configmaps/c%23d%252F"
