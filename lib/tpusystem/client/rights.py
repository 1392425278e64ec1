"""Asks the API server what the user may do."""

from tpusystem.client.errors import Forbidden
from tpusystem.client.kinds import ACCESS_REVIEWS, PODS, Kind
from tpusystem.client.server import Server

EXEC_VERBS = ("get", "create")
"""A WebSocket is opened by a GET, and newer API servers ask for both."""


def is_allowed(server: Server, namespace: str, kind: Kind, subresource: str, verb: str) -> bool:
    request = {"group": kind.group, "resource": kind.plural, "subresource": subresource, "verb": verb}
    review = {"spec": {"resourceAttributes": {"namespace": namespace, **request}}}
    return bool(server.create(ACCESS_REVIEWS.path(), review)["status"]["allowed"])


def require_exec(server: Server, namespace: str, purpose: str) -> None:
    """For a run that would otherwise take its turn on the TPUs first."""
    if not is_allowed(server, namespace, PODS, "exec", "get"):
        raise Forbidden(
            f"{purpose} needs the right to get and create pods/exec in the namespace {namespace}. "
            "`kubectl tpu doctor` lists the permissions that you need."
        )
