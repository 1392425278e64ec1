"""Asks the API server who the user is, and what they may do."""

from tpusystem.client.errors import Forbidden
from tpusystem.client.kube.kinds import ACCESS_REVIEWS, PODS, SELF_REVIEWS, ResourceKind
from tpusystem.client.kube.server import Server

EXEC_VERBS = ("get", "create")
"""A WebSocket is opened by a GET, and newer API servers ask for both."""


def user_name(server: Server) -> str:
    review = {"apiVersion": SELF_REVIEWS.api_version, "kind": SELF_REVIEWS.name}
    return str(server.create(SELF_REVIEWS.path(), review)["status"]["userInfo"]["username"])


def is_allowed(server: Server, namespace: str, kind: ResourceKind, subresource: str, verb: str) -> bool:
    request = {"group": kind.group, "resource": kind.plural, "subresource": subresource, "verb": verb}
    review = {"spec": {"resourceAttributes": {"namespace": namespace, **request}}}
    return bool(server.create(ACCESS_REVIEWS.path(), review)["status"]["allowed"])


def require_exec(server: Server, namespace: str, purpose: str) -> None:
    """Fails early, so that a run which needs `pods/exec` does not take the TPUs in vain."""
    if not is_allowed(server, namespace, PODS, "exec", "get"):
        raise Forbidden(
            f"{purpose} needs the right to get and create pods/exec in the namespace {namespace}. "
            "`kubectl tpu doctor` lists the permissions that you need."
        )
