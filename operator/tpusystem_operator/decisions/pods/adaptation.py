"""Changes how a system's pods are made, when the cluster turns out to need that. No spec says so."""

from tpusystem.api.system_status import FormedBy
from tpusystem_operator import kueue
from tpusystem_operator.decisions.pods import replacement
from tpusystem_operator.decisions.runs import held_outputs
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.reasons import EventReason


def adapt_to_the_cluster(draft: Draft) -> None:
    if not draft.pods_match_spec:
        return
    tried = draft.snapshot.dry_run
    if tried and tried.spec_hash == draft.pods.spec_hash and not tried.may_select_a_pool:
        draft.set_pods(pinned_by_node=True)
    _leave_the_slice_to_admission(draft)
    if _is_for_the_wrong_kind_of_pool(draft):
        replacement.replace_all(draft, keep_pools=False)
    else:
        _join_the_default_queue(draft)


def _leave_the_slice_to_admission(draft: Draft) -> None:
    """A group's Workload has the group's name."""
    group = kueue.group_name(draft.system.metadata, draft.pods)
    slices = (draft.snapshot.cubes.slices or {}).values() if group and draft.status.forms_slices else ()
    is_formed = any(one.workload == (draft.system.metadata.namespace, group) for one in slices)
    if is_formed and not draft.status.dynamic_slices:
        draft.set_pods(slices_formed_by=FormedBy.ADMISSION_CHECK)


def _is_for_the_wrong_kind_of_pool(draft: Draft) -> bool:
    """Cubes may come or go while a system waits."""
    if bool(draft.pods.slices_formed_by) == draft.snapshot.cubes.are_for_it or draft.status.held_pools:
        return False
    return not any(pod.node and not pod.leaving for pod in draft.all_pods.values())


def _join_the_default_queue(draft: Draft) -> None:
    """Kueue would admit each pod alone, and part of a slice would then hold quota and do nothing with it."""
    pods = [slot.pod for slot in draft.slots if slot.pod]
    queue = next((pod.queue for pod in pods if pod.queue and not pod.node), None)
    if not queue or draft.pods.queue or draft.hosts == 1 or held_outputs.has_results(draft):
        return
    message = f"Kueue has put the pods into its queue {queue}. Making them anew, as one group."
    if draft.spec.spare_slices:
        message += " A group's size is fixed, so the system gets no spares."
    draft.add_event(EventReason.REPLACING_PODS, message, warning=bool(draft.spec.spare_slices))
    draft.set_pods(queue=queue)
    replacement.replace_all(draft, keep_pools=False)
