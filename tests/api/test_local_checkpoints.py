import pytest

from tpusystem.api.local_checkpoints import bytes_in
from tpusystem.client.systems.specs import system_spec
from tpusystem.model.errors import InvalidSpec


def spec(local, **worker):
    template = {"spec": {"containers": [{"name": "worker", **worker}]}}
    return system_spec({"accelerator": "v5e-8", "local_checkpoints": local, "template": template})


@pytest.mark.parametrize(
    ("text", "size"), [("16Gi", 16 << 30), ("1.5G", 15 * 10**8), ("64Mi", 1 << 26), (9, 9)]
)
def test_a_size_means_what_it_does_to_kubernetes(text, size):
    assert bytes_in(text) == size


@pytest.mark.parametrize("path", ["/local", "/tmp/ramdisk"])
def test_it_can_be_where_a_trainers_flags_expect_it(path):
    assert spec({"size": "1Gi", "path": path})["localCheckpoints"]["path"] == path


@pytest.mark.parametrize(
    ("local", "worker", "words"),
    [
        ({"size": "16"}, {}, "size"),
        ({"size": "16GB"}, {}, "size"),
        ({"size": "1Gi", "path": "/local/../usr"}, {}, "path"),
        ({"size": "1Gi", "path": "/tmp"}, {}, "holds other files"),
        ({"size": "1Gi", "path": "/var/run/tpusystem/work"}, {}, "holds other files"),
        (
            {"size": "1Gi", "path": "/a"},
            {"volumeMounts": [{"name": "data", "mountPath": "/a/data"}]},
            "holds other",
        ),
        (
            {"size": "16Gi"},
            {"resources": {"limits": {"memory": "16G"}}},
            "leaves nothing of the worker's memory",
        ),
    ],
)
def test_what_could_not_work_or_would_empty_other_files_is_refused(local, worker, words):
    with pytest.raises(InvalidSpec, match=words):
        spec(local, **worker)
