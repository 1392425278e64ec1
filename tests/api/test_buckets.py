import pytest
import yaml

from tpusystem.api.buckets import DRIVER, Bucket, with_missing_options, with_the_pods_account
from tpusystem.bundled import EXAMPLES
from tpusystem.client.systems.storage import check_volume_size, for_bucket
from tpusystem.model.errors import InvalidSpec


@pytest.mark.parametrize("text", ["my_bucket.1", "gs://my_bucket.1", " gs://my_bucket.1/\n"])
def test_a_bucket_is_read_as_people_write_it(text):
    assert Bucket.parse(text) == Bucket("my_bucket.1")


def test_a_folder_is_mounted_alone_and_has_a_volume_of_its_own():
    volume, _ = for_bucket("team", Bucket.parse("gs://data/a/b/"))
    whole, _ = for_bucket("team", Bucket("data"))

    assert "only-dir=a/b" in volume["spec"]["mountOptions"]
    assert volume["spec"]["csi"]["volumeHandle"].startswith("data:")
    assert volume["spec"]["csi"]["volumeHandle"] != whole["spec"]["csi"]["volumeHandle"]


@pytest.mark.parametrize(
    "text",
    ["", "gs://", "My-Bucket", "s3://data", "_", "/data", "data/a,uid=0", "data/..", "data//a", "data/a b"],
)
def test_what_is_no_bucket_or_would_become_another_option_is_refused(text):
    with pytest.raises(InvalidSpec, match=r"not a Cloud Storage bucket|cannot be mounted"):
        Bucket.parse(text)


@pytest.mark.parametrize("size", ["100", "1TB", "-1Ti", "big", "NaN", "Infinity", " 1Ti"])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(InvalidSpec, match="100Gi or 1Ti"):
        check_volume_size(size)


def test_what_a_template_has_chosen_stays_under_any_of_its_names():
    options = "file-system:rename-dir-limit:5,implicit-dirs=false,metadata-cache-negative-ttl-secs=9"
    attributes = {"mountOptions": options, "metadataCacheTTLSeconds": "600"}
    volume = {"name": "v", "csi": {"driver": DRIVER, "volumeAttributes": attributes}}

    assert with_missing_options(volume, holds_runs=True) == volume


@pytest.mark.parametrize(
    "csi",
    [
        5,
        {},
        {"driver": "other", "volumeAttributes": {}},
        {"driver": DRIVER, "volumeAttributes": {"mountOptions": []}},
    ],
)
def test_other_volumes_are_left_as_they_are(csi):
    assert with_missing_options({"csi": csi}, holds_runs=True) == {"csi": csi}


def test_the_example_has_the_options_that_the_command_gives():
    _, system = yaml.safe_load_all((EXAMPLES / "gcs-fuse.yaml").read_text())
    (volume,) = system["spec"]["template"]["spec"]["volumes"]

    assert volume["csi"]["volumeAttributes"]["mountOptions"].split(",") == Bucket("any").mount_options


def test_a_bucket_is_mounted_as_the_pods_account_and_keeps_its_other_attributes():
    volume = {"name": "data", "csi": {"driver": DRIVER, "volumeAttributes": {"bucketName": "data"}}}

    attributes = with_the_pods_account(volume)["csi"]["volumeAttributes"]

    assert attributes == {"bucketName": "data", "hostNetworkPodKSA": "true"}
    assert volume["csi"]["volumeAttributes"] == {"bucketName": "data"}
    assert (
        for_bucket("team", Bucket("data"))[0]["spec"]["csi"]["volumeAttributes"]["hostNetworkPodKSA"]
        == "true"
    )


@pytest.mark.parametrize(
    "volume",
    [
        {"csi": {"driver": DRIVER, "volumeAttributes": {"hostNetworkPodKSA": "false"}}},
        {"csi": {"driver": "other.example", "volumeAttributes": {}}},
        {"csi": {"driver": DRIVER, "volumeAttributes": "wrong"}},
        {"csi": "wrong"},
        {"emptyDir": {}},
    ],
)
def test_a_chosen_account_and_what_is_no_bucket_are_left_alone(volume):
    assert with_the_pods_account(volume) == volume
