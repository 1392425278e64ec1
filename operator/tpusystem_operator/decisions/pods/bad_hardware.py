"""Leaves hardware that is known to be bad when there is other, and tells a system's users what it is on."""

from collections.abc import Sequence

from tpusystem.api.common import Culprit
from tpusystem.api.system_spec import Platform
from tpusystem.model import labels
from tpusystem.model.errors import listed
from tpusystem.model.reports import Reason
from tpusystem_operator.decisions.checks import deep
from tpusystem_operator.decisions.pods import recovery
from tpusystem_operator.decisions.runs import held_outputs
from tpusystem_operator.decisions.state.draft import Draft, PodSlot
from tpusystem_operator.decisions.state.slots import node_of, nodes_by_slice
from tpusystem_operator.manifests.pinning import BadNodes
from tpusystem_operator.reasons import EventReason

_MOST_NAMED = 16
# Each costs a rule in the pod.
_MOST_SUSPECTED_NODES = 256


def can_leave(draft: Draft, replaceable: int) -> bool:
    culprits = _culprits(draft)
    return (
        bool(culprits)
        and recovery.can_move(draft, culprits, replaceable)
        and not held_outputs.has_results(draft)
    )


def leave(draft: Draft, replaceable: int) -> None:
    """Call it between epochs. With nowhere to go, a system fails rather than run on a chip that is wrong."""
    checked, culprits = draft.status.deep_check, _culprits(draft)
    wrong = [one for one in culprits if (one.node, one.pod) in deep.nodes_with_wrong_chips(checked)]
    if can_leave(draft, replaceable):
        recovery.move(draft, culprits)
    elif checked and wrong:
        obstacle = (
            "Moving would lose outputs that nobody has fetched."
            if recovery.can_move(draft, culprits, replaceable)
            else "No other hardware is free."
        )
        advice = "Have the node replaced: `kubectl tpu suspects` has the evidence."
        _fail(draft, f"{checked.message} {obstacle} {advice}", wrong)
    elif checked and deep.has_just_failed_without_a_culprit(draft):
        # It may be the compiler's fault, and then the system would go from pool to pool for ever.
        advice = "To tell the hardware from the software, try another node pool or another version of JAX."
        _fail(draft, f"{checked.message} {advice}", ())


def publish_suspects(draft: Draft) -> None:
    suspicions, known = draft.snapshot.suspicions, draft.status.suspects or ()
    slices = nodes_by_slice(draft) if suspicions and draft.status.pods else []
    names = sorted({name for nodes in slices for name in suspicions.of(nodes).records})[:_MOST_NAMED]
    draft.set(suspects=tuple(names) or None)
    # A system that has just failed there knows of it, and one that is verified did not choose it.
    is_arriving = draft.status.pods and not (draft.pods.verified or draft.status.recovery.node_failures)
    if is_arriving and (new := [name for name in names if name not in known]):
        message = (
            f"It is on suspected hardware, as no clean hardware was free. See `kubectl tpu suspects` "
            f"for {listed(new, limit=3)}."
        )
        draft.add_event(EventReason.SUSPECTED_HARDWARE, message, warning=True)


def single_hosts(draft: Draft) -> BadNodes:
    """Empty unless the scheduler chooses the system's nodes."""
    suspicions, pod_set = draft.snapshot.suspicions, draft.pods
    if (
        not suspicions
        or draft.shape.hosts > 1
        or pod_set.slices_formed_by
        or pod_set.platform is Platform.CPU
    ):
        return BadNodes()
    kind = {labels.ACCELERATOR: draft.shape.generation.label, labels.TOPOLOGY: draft.shape.topology}
    alike = (node for node in draft.snapshot.nodes.values() if node.labels.items() >= kind.items())
    found = {node.name: one for node in alike if (one := suspicions.of([node])).weight}
    suspected = sorted(found, key=lambda name: -found[name].weight)[:_MOST_SUSPECTED_NODES]
    return BadNodes([name for name, one in found.items() if one.is_confirmed], suspected)


def waiting_with_old_rules(draft: Draft) -> list[PodSlot]:
    """A pod names the confirmed nodes, but a verdict can change, and a new machine can take a name."""
    waiting = [
        (slot, pod.keeps_off)
        for slot in draft.slots
        # One whose annotations a webhook has stripped would be replaced for ever.
        if (pod := slot.pod) and pod.spec_hash and not (pod.node or pod.gated or pod.leaving)
    ]
    confirmed = frozenset(single_hosts(draft).confirmed if waiting else ())
    return [slot for slot, keeps_off in waiting if keeps_off != confirmed]


def is_on_confirmed_hardware(draft: Draft) -> bool:
    slices = nodes_by_slice(draft) if draft.status.suspects else []
    return any(draft.snapshot.suspicions.of(nodes).is_confirmed for nodes in slices)


def _fail(draft: Draft, message: str, culprits: Sequence[Culprit]) -> None:
    recovery.record(draft, Reason.CHECK_FAILED, message, culprits)
    draft.set_recovery(attempts=draft.status.recovery.attempts + 1)
    recovery.give_up(draft)


def _culprits(draft: Draft) -> list[Culprit]:
    """The hosts with a chip that failed a deep check, and those on hardware that is confirmed as bad."""
    suspicions, checked = draft.snapshot.suspicions, draft.status.deep_check
    wrong = deep.nodes_with_wrong_chips(checked)
    if not (suspicions or wrong):
        return []
    is_whole_pool = draft.status.takes_whole_pools and not draft.status.forms_slices
    bad_slices = {
        at
        for at, own in enumerate(nodes_by_slice(draft))
        if is_whole_pool and suspicions.of(own).is_confirmed
    }
    return [
        Culprit(slice=slot.slice_index, worker=slot.worker_id, node=node.name, pod=slot.name)
        for slot in draft.slots
        if (node := node_of(draft, slot.pod))
        and (
            slot.slice_index in bad_slices
            or (node.name, slot.name) in wrong
            or suspicions.of([node]).is_confirmed
        )
    ]
