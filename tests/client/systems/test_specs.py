import pytest

from tpusystem.api.system_spec import SystemSpec
from tpusystem.client.systems.specs import run_spec, system_changes, system_spec
from tpusystem.model.errors import InvalidSpec

ONE_HOST_OF_EIGHT = SystemSpec(accelerator="v5e", topology="2x4", chips_per_host=8, image="mine")


def changes(**fields):
    return {step["path"]: step.get("value") for step in system_changes(ONE_HOST_OF_EIGHT, fields)}


def test_keywords_become_the_resources_fields_and_defaults_are_left_out():
    fields = {"accelerator": "v4-8", "image": None, "replication": {"train_batch_size": 8}}

    assert system_spec(fields) == {"accelerator": "v4-8", "replication": {"trainBatchSize": 8}}


def test_a_change_touches_only_what_was_given():
    assert changes(idle_shutdown_seconds=0, topology="2x4", accelerator=None) == {
        "/spec/idleShutdownSeconds": 0,
        "/spec/topology": "2x4",
    }


def test_a_new_shape_drops_what_belonged_to_the_old():
    assert changes(topology="4x4") == {"/spec/topology": "4x4", "/spec/chipsPerHost": None}
    assert changes(accelerator="v4-32") == {
        "/spec/accelerator": "v4-32",
        "/spec/topology": None,
        "/spec/chipsPerHost": None,
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"topology": "3x3"}, "nearest shapes"),
        ({"imgae": "x"}, "^imgae is not a known field"),
        ({"replication": {"trainBatchSize": 9}}, "does not divide"),
    ],
)
def test_a_change_is_judged_with_the_rest_of_the_spec(fields, message):
    with pytest.raises(InvalidSpec, match=message):
        changes(**fields)


def test_a_run_is_judged_before_it_is_sent():
    with pytest.raises(InvalidSpec, match="Warm run"):
        run_spec({"system": "demo", "command": ["bash", "x.sh"], "start": "Warm"})
