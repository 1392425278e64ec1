import pytest
import urllib3

from tpusystem.client.kube.server import Server


@pytest.mark.parametrize(
    ("address", "streams"),
    [
        ("https://connectgateway.googleapis.com/v1/projects/1/locations/global/gkeMemberships/a", 8),
        (
            "https://us-east5-connectgateway.googleapis.com:443/v1/projects/1/locations/us-east5/memberships/a",
            8,
        ),
        ("https://cluster.example/connectgateway.googleapis.com", 64),
        ("https://127.0.0.1:6443", 64),
    ],
)
def test_connect_gateway_is_known_by_its_host_and_gets_fewer_streams_than_its_quota_of_ten(address, streams):
    """Nothing connects to these addresses."""
    assert Server(address, urllib3.PoolManager(), lambda: None).most_streams == streams
