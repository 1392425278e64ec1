"""Puts a holdup into words, with the workers at fault and where all of them are."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tpusystem.api.watching import Diagnosis
from tpusystem.model.errors import listed
from tpusystem.model.records import TEXT_LIMIT, Computation, Outcome, ProcessState, Record
from tpusystem.model.reports import OUTPUT_LIMIT, Reason
from tpusystem_operator.decisions.diagnosis.blame import MOST_CULPRITS, NO_CULPRIT
from tpusystem_operator.decisions.diagnosis.comparison import Holdup, has_left, is_waiting
from tpusystem_operator.decisions.diagnosis.stack_groups import reported_stacks
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.decisions.state.workers import WorkerState, label_ranges

_MOST_GROUPS = 4


def describe(holdup: Holdup, workers: Sequence[WorkerState], records: Sequence[Record]) -> Diagnosis:
    word = {
        Reason.HOST_STUCK: _stuck,
        Reason.HOST_LEFT: _left,
        Reason.PROGRAMS_DIVERGED: _diverged,
        Reason.ALL_WAITING: _all_waiting,
    }[holdup.reason]
    places = Counter(record.place for record in records if record.place)
    usual_place = max(places, key=places.__getitem__, default=None)
    place = records[holdup.culprits[0]].place if holdup.culprits else usual_place
    quiet_since = (
        worker.last.at - record.quiet_seconds
        for worker, record in zip(workers, records, strict=True)
        if worker.last and record.state is not ProcessState.LEAVING
    )
    since = max(quiet_since, default=None)
    return Diagnosis(
        reason=holdup.reason.value,
        message=as_line(word(holdup, workers, records), OUTPUT_LIMIT),
        culprits=tuple(workers[rank].culprit for rank in holdup.culprits[:MOST_CULPRITS]),
        since=None if since is None else round(since, 3),
        launch=holdup.launch,
        place=as_line(place, TEXT_LIMIT) if place else None,
        stacks=reported_stacks(workers),
    )


def named(workers: Sequence[WorkerState], ranks: Sequence[int]) -> str:
    """Names the workers, for the start of a sentence."""
    if len(ranks) == 1:
        return workers[ranks[0]].title
    spans = label_ranges(workers[rank] for rank in ranks).split(",")
    return f"Workers {listed(spans)}"


def describe_places(
    workers: Sequence[WorkerState], records: Sequence[Record], only: Sequence[int] = ()
) -> str:
    """A sentence for each group of workers that are in one place. `only` has the ranks, if not all."""
    groups = defaultdict(list)
    for rank in only or range(len(records)):
        groups[_where(records[rank])].append(rank)
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    sentences = [f"{named(workers, ranks)}: {where}." for where, ranks in ordered[:_MOST_GROUPS]]
    if rest := sum(len(ranks) for _, ranks in ordered[_MOST_GROUPS:]):
        sentences.append(f"Elsewhere: {rest} more.")
    return " ".join(sentences)


def quiet_seconds(records: Sequence[Record]) -> int:
    return round(min((r.quiet_seconds for r in records if not has_left(r)), default=0))


def _where(record: Record) -> str:
    if record.wait:
        doing = f"waiting at {record.wait.what}"
    elif record.last_launch is Outcome.PENDING:
        doing = "waiting for a launch to finish"
    elif record.state is ProcessState.ABSENT:
        doing = "not yet using JAX"
    else:
        doing = "exiting" if has_left(record) else ""
    return ", ".join(filter(None, [doing, record.place and f"in {record.place}"])) or "in no known place"


def _stuck(holdup: Holdup, workers: Sequence[WorkerState], records: Sequence[Record]) -> str:
    one, record = len(holdup.culprits) == 1, records[holdup.culprits[0]]
    if holdup.barrier:
        missing = f"reached {holdup.barrier}"
    else:
        made = next(filter(None, (other.launch(holdup.launch) for other in records)), None)
        missing = f"made launch {holdup.launch}" + (f" ({made.name})" if made else "")
    at_fault = set(holdup.culprits)
    others = [other for rank, other in enumerate(records) if rank not in at_fault]
    seconds = round(min(other.quiet_seconds for other in list(filter(is_waiting, others)) or others))
    message = (
        f"{named(workers, holdup.culprits)} {'has' if one else 'have'} not {missing}; "
        f"{_the_other(len(others))} {'has' if len(others) == 1 else 'have'} waited for "
        f"{'it' if one else 'them'} for {seconds} s."
    )
    if record.place:
        subject = "It" if one else named(workers, holdup.culprits[:1])
        held = ", in native code that holds Python's GIL" if record.holds_gil else ""
        message += f" {subject} is in {record.place}{held}."
    return message


def _left(holdup: Holdup, workers: Sequence[WorkerState], records: Sequence[Record]) -> str:
    rest = len(records) - len(holdup.left)
    has_launched = holdup.launch > 1
    after = f"after launch {holdup.launch - 1}" if has_launched else "before the first launch"
    message = (
        f"{named(workers, holdup.left)} left {after} without an error, while {_the_other(rest)} went on to "
        f"{holdup.barrier or f'launch {holdup.launch}'}, which needs every host."
    )
    advice = " Data shards of unequal length do this: have all hosts take the same number of steps."
    return message + advice if has_launched and not holdup.barrier else message


def _diverged(holdup: Holdup, workers: Sequence[WorkerState], records: Sequence[Record]) -> str:
    programs = holdup.programs[:_MOST_GROUPS]
    look_alike = len({_call(computation) for computation, _ in programs}) < len(programs)
    launched = " ".join(
        f"{named(workers, ranks)} launched {_call(computation)}"
        f"{f', with the fingerprint {computation.fingerprint}' if look_alike else ''}."
        for computation, ranks in reversed(programs)
    )
    return (
        f"The hosts' programs differ at launch {holdup.launch}. {launched} Every host must launch the same "
        f"computations, with the same shapes, in the same order.{'' if holdup.culprits else f' {NO_CULPRIT}'}"
    )


def _all_waiting(holdup: Holdup, workers: Sequence[WorkerState], records: Sequence[Record]) -> str:
    message = f"No worker has launched or compiled anything for {quiet_seconds(records)} s."
    # The user would look for a culprit only where hosts wait for each other.
    doubt = f" {NO_CULPRIT}" if len(records) > 1 and any(map(is_waiting, records)) else ""
    return f"{message} {describe_places(workers, records)}{doubt}"


def _call(computation: Computation) -> str:
    return f"{computation.name}({computation.shapes})"


def _the_other(count: int) -> str:
    return "the other worker" if count == 1 else f"the other {count}"
