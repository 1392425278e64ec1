import sys

from tests.environments import run

PROGRAM = """
import sys
from tpusystem_cli.options.cluster import ClusterOptions
try:
    ClusterOptions(kubeconfig="/nowhere").connect()
except Exception as error:
    assert "does not exist" in str(error), error
from kubernetes.config import kube_config
print(sorted({"requests", "cryptography", "oauthlib", "google.auth"} & sys.modules.keys()))
session = kube_config.OAuth2Session(client_id="a")
print(type(session).__name__, kube_config.oauthlib.oauth2.OAuth2Error.__name__)
"""


def test_what_only_an_auth_provider_needs_is_imported_when_it_is_used():
    assert run(sys.executable, "-c", PROGRAM).stdout.splitlines() == ["[]", "OAuth2Session OAuth2Error"]
