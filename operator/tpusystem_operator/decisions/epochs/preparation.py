"""Between epochs: applies edits, gets the members' pods ready, and begins the next epoch once they are."""

from tpusystem.api.system_status import StopCause
from tpusystem_operator.decisions.checks import deep, rounds, verification
from tpusystem_operator.decisions.epochs import agent_updates, beginning, restore
from tpusystem_operator.decisions.pods import arrival, bad_hardware, edits, recovery, repair, shutdown
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.slices import members, sizes
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.system_progress import SystemProgress
from tpusystem_operator.reasons import Remark, SystemReason


def prepare(draft: Draft, ended_by: StopCause | None) -> SystemProgress:
    """`ended_by` says why the last epoch ended, if that was in this pass."""
    if not draft.status.stand_down:
        edits.apply_token(draft)
        if shutdown.edit_waits_for_outputs(draft):
            return SystemProgress()
        edits.apply_spec(draft)
        # A run may have ended in this pass, and the next one must not delay the release.
        shutdown.release_if_due(draft)
    # Most of these steps can drop the pods or begin a shutdown, and then the later ones do not apply.
    for step in (
        recovery.forget_expired,
        arrival.fail_unfit_pods,
        _leave_bad_hardware,
        repair.update_pods,
        members.update,
    ):
        if _is_coming_up(draft):
            step(draft)
    progress = _begin_when_arrived(draft, ended_by) if _is_coming_up(draft) else SystemProgress()
    if draft.status.stand_down:
        shutdown.drop_pods(draft)
    return progress


def _leave_bad_hardware(draft: Draft) -> None:
    if not restore.has_unknown_epoch(draft):
        bad_hardware.leave(draft, members.replaceable(draft))


def _is_coming_up(draft: Draft) -> bool:
    return draft.status.pods is not None and not draft.status.stand_down


def _begin_when_arrived(draft: Draft, ended_by: StopCause | None) -> SystemProgress:
    progress = arrival.await_workers(draft)
    if progress.unplaced:
        edits.drop_unfinishable_pods(draft)
    if progress.obstacle:
        return progress
    if restore.has_unknown_epoch(draft):
        restore.adopt_epoch(draft)
    elif updating := agent_updates.reason_to_wait(draft):
        # The system is not Ready again until the new agents have passed the checks.
        draft.set_pods(verified=False)
        return SystemProgress(waiting=updating)
    elif delay := _reason_to_wait(draft):
        return SystemProgress(waiting=delay)
    else:
        run = queue.next_run(draft)
        is_fresh = run is not None and run.spec.start.opens_the_chips
        beginning.begin(draft, run if is_fresh and _needs_no_checks(draft, ended_by) else None)
    return verification.progress(draft, hosts_passed=0)


def _reason_to_wait(draft: Draft) -> Remark | None:
    if draft.size.slices not in sizes.wanted(draft):
        return Remark(SystemReason.STARTING, "Waiting for the other slices to end their own checks.")
    if recovery.is_backing_off(draft):
        message = f"Pausing before attempt {draft.status.recovery.attempts + 1}."
        return Remark(SystemReason.BACKING_OFF, message)
    return None


def _needs_no_checks(draft: Draft, ended_by: StopCause | None) -> bool:
    """Whether the chips have just passed the checks or finished a run, and no check is due."""
    if not draft.pods.verified or rounds.unanswered_request(draft) or deep.doubt(draft):
        return False
    if ended_by is StopCause.FINISHED:
        return not rounds.is_due(draft, draft.memory.last_checked_at)
    return ended_by is StopCause.MAKE_WAY
