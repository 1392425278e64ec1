"""Reads the cluster's TPUSuspects, and writes its owner's verdicts."""

from tpusystem.api.suspect import TPUSuspect, Verdict
from tpusystem.client.errors import Conflict, Forbidden, NotFound
from tpusystem.client.kube.kinds import SUSPECTS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Server
from tpusystem.client.systems.pools import published_pools
from tpusystem.model.errors import listed, quoted


def all_suspects(server: Server) -> list[TPUSuspect]:
    """Those with the most against them come first."""
    try:
        found = [parse(TPUSuspect, one) for one in server.items(SUSPECTS.path())]
    except Forbidden:
        raise Forbidden(
            "You may not list TPUSuspects, which belong to the whole cluster. Ask its owner for the right "
            "to list tpususpects. `kubectl tpu pools` shows which pools have one."
        ) from None
    return sorted(found, key=lambda one: (-one.weight, one.metadata.name))


def find(server: Server, namespace: str, name: str) -> TPUSuspect:
    """`name` is the record's, or that of its node or node pool."""
    records = all_suspects(server)
    found = [one for one in records if one.metadata.name == name.rpartition("/")[2]]
    there = [one for one in records if one.status.location == name]
    found = found or [one for one in there if not one.status.gone] or there
    if not found:
        in_the_pool = _records_in_pool(server, namespace, name)
        found = [one for one in records if one.metadata.name in in_the_pool]
    if not found:
        raise NotFound(
            f"No TPUSuspect is called {quoted(name)}, or is about a node or pool of that name. A failure may "
            "count against a node's whole pool or cube: `kubectl tpu suspects` lists every record."
        )
    if found[1:]:
        names = listed((one.metadata.name for one in found), "or")
        raise Conflict(f"{len(found)} records are about {name}. Choose {names}.")
    return found[0]


def find_for_verdict(server: Server, namespace: str, name: str) -> TPUSuspect:
    """A verdict that is meant for some hardware must not land on the record of other hardware."""
    record = find(server, namespace, name)
    own, status = record.metadata.name, record.status
    if own == name.rpartition("/")[2] or (status.location == name and not status.gone):
        return record
    about = (
        f"earlier hardware called {name}, which has left the cluster"
        if status.location == name
        else f"the {record.spec.kind.value.lower()} {status.location}"
    )
    raise NotFound(f"{name} has no record of its own. {own} is about {about}. If you mean that, name {own}.")


def _records_in_pool(server: Server, namespace: str, pool: str) -> tuple[str, ...]:
    try:
        return next(
            (one.suspects for one in published_pools(server, namespace) or () if one.name == pool), ()
        )
    except Forbidden:
        return ()


def decide(server: Server, record: TPUSuspect, verdict: Verdict) -> TPUSuspect:
    path = SUSPECTS.path(None, record.metadata.name)
    try:
        # The operator dates a verdict by the change of the spec, so the same one is first taken back.
        if record.spec.verdict is verdict is Verdict.CLEARED:
            server.patch(path, {"spec": {"verdict": None}})
        return parse(TPUSuspect, server.patch(path, {"spec": {"verdict": verdict.value}}))
    except Forbidden:
        raise Forbidden("Only the cluster's owner may confirm or clear a TPUSuspect.") from None
