"""Applies an edit of the spec to the pods. An edit with a mistake in it leaves the present pods alone."""

from tpusystem.api.run import TPURun
from tpusystem_operator.decisions.pods import replacement
from tpusystem_operator.decisions.runs import held_outputs, queue
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.reasons import EventReason


def is_edited(draft: Draft) -> bool:
    """Whether the spec asks for other pods, and no mistake has been found in it."""
    return not draft.spec_problem and not draft.pods_match_spec


def run_to_finish_first(draft: Draft) -> TPURun | None:
    """A run between attempts continues on the pods that have its outputs, as long as all are still there."""
    if not (held_outputs.are_guarded(draft) and draft.status.pods):
        return None
    run, is_whole = queue.next_run(draft), all(slot.pod and not slot.pod.leaving for slot in draft.slots)
    status = draft.status_of(run) if run and run.metadata.uid in draft.runs else None
    needs_them = status is not None and status.held_outputs is not None and not status.storage
    return run if needs_them and is_whole and draft.resolved.size == draft.status.shape else None


def is_outdated(draft: Draft) -> bool:
    """Whether the pods are to be replaced now. The API server must have accepted new ones in a dry run."""
    tried = draft.snapshot.dry_run
    return (
        is_edited(draft)
        and tried is not None
        and (tried.spec_hash, tried.refusal) == (draft.resolved.spec_hash, None)
        and not run_to_finish_first(draft)
    )


def has_new_token(draft: Draft) -> bool:
    return draft.spec.initialize_token != draft.status.initialize_token


def apply_spec(draft: Draft) -> None:
    if is_outdated(draft) if draft.status.pods else not draft.spec_problem:
        replacement.replace_all(draft, keep_pools=True)
        draft.set(checks=None)
        draft.set_recovery(attempts=0, since=None, not_before=None)


def apply_token(draft: Draft) -> None:
    if has_new_token(draft) and draft.status.pods:
        if draft.pods.verified:
            message = "Initializing again: all device memory and in-memory caches are lost."
            draft.add_event(EventReason.DEVICE_STATE_LOST, message, warning=True)
        draft.set_pods(verified=False)
        draft.set_recovery(attempts=0, since=None, not_before=None, avoided=(), node_failures=None)
        draft.set(idle_since=None)
    draft.set(initialize_token=draft.spec.initialize_token)


def drop_unfinishable_pods(draft: Draft) -> None:
    """For an unplaced system: a faulty spec cannot make the missing pods, and the rest would block a pool."""
    is_unfinishable = draft.status.pods and draft.spec_problem and not draft.pods_match_spec
    if is_unfinishable and not held_outputs.has_results(draft):
        replacement.drop_all(draft)
