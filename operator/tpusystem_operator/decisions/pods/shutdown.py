"""When a system should be without pods, and when that ends."""

from tpusystem.api.system_spec import AfterChecks, State
from tpusystem.api.system_status import RecoveryStatus, StandDown, StandDownCause
from tpusystem_operator.decisions.draft import Draft
from tpusystem_operator.decisions.pods.replacement import drop_all
from tpusystem_operator.decisions.runs.queue import next_run

# Gives a client the time to read the last run's output before the pods go.
_LINGER_SECONDS = 2


def review(draft: Draft) -> None:
    status, spec = draft.status, draft.spec
    cause = status.stand_down.cause if status.stand_down else None
    if spec.state is State.SHUTDOWN:
        if cause is not StandDownCause.REQUESTED:
            if status.verified_epoch == 0:
                draft.say(
                    "NotInitialized", "Shutting down a system that was never initialized.", warning=True
                )
            begin(draft, StandDownCause.REQUESTED)
    elif status.stand_down:
        if _is_over(draft, status.stand_down):
            recovery = RecoveryStatus(coordinator_moves=status.recovery.coordinator_moves)
            draft.set(stand_down=None, recovery=recovery)
    elif status.pods and status.pods.verified and not status.active_run and not is_outdated(draft):
        if spec.after_checks is AfterChecks.RELEASE and not has_new_token(draft):
            begin(draft, StandDownCause.RELEASED)
        elif _has_idled_long_enough(draft):
            begin(draft, StandDownCause.IDLE)


def begin(draft: Draft, cause: StandDownCause) -> None:
    draft.set(
        stand_down=StandDown(cause=cause, spec_hash=draft.wish.spec_hash),
        initialize_token=draft.spec.initialize_token,
        idle_since=None,
    )
    if draft.status.pods:
        draft.set_pods(verified=False)


def let_go(draft: Draft) -> None:
    """Once no process is left. A released system keeps what was verified."""
    assert draft.status.stand_down
    cause = draft.status.stand_down.cause
    draft.set(pods=None, coordinator=None, stacks=None)
    if cause is not StandDownCause.RELEASED:
        drop_all(draft)
        draft.set(checks=draft.status.checks if cause is StandDownCause.FAILED else None)


def idle_seconds(draft: Draft) -> int | None:
    own = draft.spec.idle_shutdown_seconds
    return draft.snapshot.defaults.idle_shutdown_seconds if own is None else own


def has_new_token(draft: Draft) -> bool:
    return draft.spec.initialize_token != draft.status.initialize_token


def is_outdated(draft: Draft) -> bool:
    """Whether an edit calls for new pods. One with any mistake in it leaves the present pods alone."""
    return not draft.wish.problem and draft.wish.spec_hash != draft.pods.spec_hash


def _has_idled_long_enough(draft: Draft) -> bool:
    limit, since = idle_seconds(draft), draft.status.idle_since
    if limit is None or since is None or next_run(draft) or has_new_token(draft):
        return False
    return draft.due(since + max(limit, _LINGER_SECONDS))


def _is_over(draft: Draft, stand_down: StandDown) -> bool:
    edited = not draft.wish.problem and draft.wish.spec_hash != stand_down.spec_hash
    if edited or has_new_token(draft):
        return True
    return {
        StandDownCause.REQUESTED: True,
        StandDownCause.RELEASED: draft.spec.after_checks is AfterChecks.HOLD,
        StandDownCause.IDLE: next_run(draft) is not None or idle_seconds(draft) is None,
        StandDownCause.FAILED: draft.system.metadata.generation != draft.status.observed_generation,
    }[stand_down.cause]
