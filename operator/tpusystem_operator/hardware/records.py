"""What one TPUSuspect's status should be. Nothing here does any I/O."""

from collections import Counter
from collections.abc import Collection, Sequence

from tpusystem.api.suspect import (
    KEPT_DAYS,
    MOST_EVIDENCE,
    Evidence,
    SuspectState,
    SuspectStatus,
    TPUSuspect,
    Verdict,
)

_DAY = 24 * 3600
KEPT_SECONDS = KEPT_DAYS * _DAY


def revised(
    record: TPUSuspect,
    added: Sequence[Evidence],
    withdrawn: Collection[str],
    location: str | None,
    now: float,
) -> SuspectStatus | None:
    """`location` is None if the hardware is not in the cluster. Returns None if the record is to go."""
    old, verdict = record.status, record.spec.verdict
    by_id = {one.id: one for one in (*added, *old.evidence) if one.id not in withdrawn}
    is_confirmed = verdict is Verdict.CONFIRMED
    evidence = _most_telling([one for one in by_id.values() if is_confirmed or now - one.time < KEPT_SECONDS])

    is_new_spec = old.observed_generation != record.metadata.generation
    cleared_at = now if is_new_spec and verdict is Verdict.CLEARED else old.cleared_at
    expires_at = max([old.expires_at or 0, *(one.time + KEPT_SECONDS for one in evidence)])
    # While confirmed hardware is here, its record is renewed once a day.
    if is_new_spec or (is_confirmed and location and expires_at < now + KEPT_SECONDS - _DAY):
        expires_at = now + KEPT_SECONDS
    if expires_at <= now or (old.evidence and not evidence and not verdict):
        return None

    status = SuspectStatus(
        observed_generation=record.metadata.generation,
        location=location or (evidence[-1].location if evidence and not old.location else old.location),
        gone=location is None or None,
        cleared_at=cleared_at,
        expires_at=round(expires_at, 3),
        evidence=tuple(evidence),
    )
    state: SuspectState = record.model_copy(update={"status": status}).state
    counts = {"failures": len(status.counted), "teams": len({one.team for one in status.counted})}
    return status.model_copy(update={"state": state, **counts})


def _most_telling(evidence: list[Evidence]) -> list[Evidence]:
    """A team that fails again and again pushes out its own evidence, and not another's."""
    kept = sorted(evidence, key=lambda one: one.time)
    while len(kept) > MOST_EVIDENCE:
        [(loudest, _)] = Counter(one.team for one in kept).most_common(1)
        kept.remove(next(one for one in kept if one.team == loudest))
    return kept
