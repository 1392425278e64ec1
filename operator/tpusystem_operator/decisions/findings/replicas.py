"""`ReplicasDiffer`. A chip is blamed only if it had agreed with its replicas, and then alone did not."""

from collections.abc import Sequence

from tpusystem.api.watching import Finding
from tpusystem.model.findings import FindingReason
from tpusystem.model.observations import Role
from tpusystem.model.training import UNKNOWN_STEP
from tpusystem_operator.decisions.diagnosis.blame import NO_CULPRIT
from tpusystem_operator.decisions.findings import differences
from tpusystem_operator.decisions.findings.common import finding, in_a_sentence, observed
from tpusystem_operator.decisions.findings.differences import Device, Difference
from tpusystem_operator.decisions.findings.moments import Moment
from tpusystem_operator.decisions.state.workers import WorkerState

_REASON = FindingReason.REPLICAS_DIFFER
_SEED = (
    "The usual cause is a seed that is missing, or differs between hosts. Give all hosts one seed, or "
    "broadcast the weights from process 0."
)
_INPUT = (
    "If that is a batch, shard it, as with jax.make_array_from_process_local_data; hosts that share a part "
    "must feed the same rows. If it is weights, give all hosts one seed."
)
_DRIFT = (
    "The usual cause is gradients that are not averaged: look for a missing pmean under pmap or shard_map, "
    "or for a batch or a seed that each host passes as if all had the same."
)
_UNPROVEN = (
    "They had not been compared before, so that is a flipped bit, or code that treats one device "
    "differently. If another run has it on the same chip, have the node replaced."
)
_CHECKED = "The node is checked after the run; if it does this again, have it replaced."
_MEANT = f"If they are meant to differ, as in local SGD, use --ignore-finding {_REASON.value}."


def describe(workers: Sequence[WorkerState], moments: Sequence[Moment], moment: Moment) -> Finding:
    """`moment` is the first in which some differ."""
    found, sample = differences.find(moment), moment.first
    earlier, later = _around(moment, moments)
    # The inputs of a call come before its outputs.
    order = [role.value for role in (Role.FIRST_STATE, Role.OTHER_INPUT)]
    first = next((one for role in order for one in found if one.group[0][0] == role), found[0])
    arrays = _arrays(workers, first, found, later)
    odd = set().union(*(differences.odd_devices(one, later) for one in found))
    agreed = next((one for one in reversed(earlier) if differences.has_agreed(one, first.group, odd)), None)
    subject = f"The replicas of {arrays}, in {sample.function},"
    if agreed and _is_one_chip(odd, first, moment):
        return _of_a_chip(workers, f"{subject} agreed at {_when(agreed)}", odd, agreed, moment)
    since = f"agreed at {_when(agreed)}, and differ" if agreed else "differ"
    if first.group[0][0] == Role.FIRST_STATE.value:
        message = f"{subject} are already different in its first call, at launch {sample.launch}. {_SEED}"
    elif first.group[0][0] == Role.OTHER_INPUT.value:
        message = f"{subject} {since} as they go in at {_when(moment)}. {_INPUT}"
    elif len(odd) == 1:
        [(rank, number)] = odd
        message = f"{subject} differ at {_when(moment)}, on {_chip(workers[rank], number)} alone. {_UNPROVEN}"
    elif agreed and len(ranks := {rank for rank, _ in odd}) == 1 < len(workers):
        who = in_a_sentence(workers[ranks.pop()].title)
        advice = "Several of its devices changed, so look for code that only this process runs."
        message = f"{subject} {since} at {_when(moment)}, on {who} alone. {advice}"
    else:
        message = f"{subject} {since} after {_when(moment)}. {_DRIFT}"
    return finding(_REASON, f"{message} {_MEANT}", launch=sample.launch)


def can_name_an_array(workers: Sequence[WorkerState], found: Sequence[Difference]) -> bool:
    """Only process 0 sends the names, and it may be behind the hosts that differ."""
    return any(differences.arrays_in(workers, one) for one in found)


def awaits_a_tiebreak(moments: Sequence[Moment], moment: Moment, found: Sequence[Difference]) -> bool:
    """Whether replicas that could outvote one side have left this call out, and not been sampled since."""
    earlier, later = _around(moment, moments)
    return any(
        differences.with_more_replicas(one, earlier) and not differences.with_more_replicas(one, later)
        for one in found
        if one.is_a_tie
    )


def _around(moment: Moment, moments: Sequence[Moment]) -> tuple[list[Moment], list[Moment]]:
    """The same function's moments before and after it."""
    own = [one for one in moments if one.first.key == moment.first.key]
    return own[: own.index(moment)], own[own.index(moment) + 1 :]


def _when(moment: Moment) -> str:
    """A trainer's calls of its step are what its user counts."""
    return f"launch {moment.first.launch} (call {moment.first.call})"


def _arrays(
    workers: Sequence[WorkerState], first: Difference, found: Sequence[Difference], later: Sequence[Moment]
) -> str:
    alike = {one.group[0]: one for one in found if one.group[0][0] == first.group[0][0]}
    names = [name for one in alike.values() for name in differences.arrays_in(workers, one)]
    for moment in () if names else reversed(later[-2:]):
        again = (one for one in differences.find(moment) if one.group[0] in alike)
        names = names or next((some for one in again if (some := differences.arrays_in(workers, one))), [])
    more = f" and {len(names) - 1:,} more {'arrays' if names[2:] else 'array'}" if names[1:] else ""
    return f"{names[0]}{more}" if names else "an array"


def _is_one_chip(odd: set[Device], first: Difference, moment: Moment) -> bool:
    """Of only two replicas either may be wrong. Then the other pairs show that it is not the program."""
    groups = differences.groups_in(moment)
    has_other_pairs = sum(group[0] == first.group[0] for group in groups) > 1
    return len(odd) == 1 or (len(odd) == 2 and len(first.holders) == 2 and has_other_pairs)


def _of_a_chip(
    workers: Sequence[WorkerState], opening: str, odd: set[Device], agreed: Moment, moment: Moment
) -> Finding:
    chips = " or ".join(_chip(workers[rank], number) for rank, number in sorted(odd))
    ranks = {rank for rank, _ in odd}
    culprits = [workers[rank] for rank in ranks] if len(ranks) == 1 else []
    outcome = _CHECKED if culprits else NO_CULPRIT
    message = (
        f"{opening}, and at {_when(moment)} those on {chips} alone differ. That looks like a "
        f"flipped bit. {_sound_checkpoint(workers, agreed)} {outcome}"
    )
    return finding(_REASON, message, culprits, moment.first.launch)


def _chip(worker: WorkerState, number: int) -> str:
    names = observed(worker).devices
    return f"{names[number] if number < len(names) else f'device {number}'} of {in_a_sentence(worker.title)}"


def _sound_checkpoint(workers: Sequence[WorkerState], agreed: Moment) -> str:
    """Those in memory are soon replaced, so only storage counts."""
    launch = agreed.first.launch
    trainings = [w.report.training for w in workers if w.report and w.report.training]
    stored = [one for training in trainings for one in (*training.stored_earlier, training.stored) if one]
    if last := max((one for one in stored if one.launch <= launch), key=lambda one: one.launch, default=None):
        which = f"the one after launch {last.launch}" if last.step == UNKNOWN_STEP else f"step {last.step}"
        return f"Go back to the last checkpoint before that, which is {which}."
    return (
        f"Go back to a checkpoint from call {agreed.first.call} or earlier. None is known from this attempt."
    )
