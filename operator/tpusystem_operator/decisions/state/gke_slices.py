"""What GKE says of the Slices that a system has claimed."""

from collections.abc import Sequence

from tpusystem.api.system_status import DynamicSlice, Slice
from tpusystem.model import cubes
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.facts import GkeSlice, Node, owner_of

_MESSAGE_LIMIT = 300


def find(draft: Draft, claim: DynamicSlice) -> GkeSlice | None:
    return (draft.snapshot.cubes.slices or {}).get(claim.name)


def left_by(draft: Draft) -> list[GkeSlice]:
    """The system's own Slices that it no longer claims."""
    claimed, owner = {one.name for one in draft.status.dynamic_slices}, owner_of(draft.system)
    own = (one for one in (draft.snapshot.cubes.slices or {}).values() if one.owner == owner)
    return [one for one in own if one.name not in claimed]


def is_active(draft: Draft, entry: Slice) -> bool:
    found = find(draft, entry.dynamic) if entry.dynamic else None
    return found is not None and found.is_active


def why_lost(draft: Draft, entry: Slice) -> str | None:
    """A sentence, if the Slice will never work again. A failed probe of its health passes by itself."""
    claim = entry.dynamic
    if claim is None or not draft.status.forms_slices or draft.snapshot.cubes.slices is None:
        return None
    found = find(draft, claim)
    if found is None:
        return f"The Slice {claim.name} was deleted" if claim.state else None
    if found.is_deleted or found.state == cubes.DEACTIVATING:
        return f"The Slice {claim.name} is being taken apart"
    if found.state not in (cubes.FAILED, cubes.CREATION_FAILED):
        return None
    words = as_line(found.message, _MESSAGE_LIMIT).rstrip(".")
    return f"GKE reports the Slice {claim.name} as {found.state}" + (f" ({words})" if words else "")


def unhealthy_nodes(nodes: Sequence[Node], hosts: int) -> list[Node]:
    """Those in the smallest partitions that GKE calls unhealthy. Their slices have `hosts` hosts each."""
    # A partition that is larger than the slice can be unhealthy for a host that is not in it.
    keys = (cubes.state_label(topology) for topology, size in cubes.HOSTS_IN.items() if size < 2 * hosts)
    labelled = ([node for node in nodes if node.labels.get(key) == cubes.UNHEALTHY] for key in keys)
    return next(filter(None, labelled), [])
