"""Puts the hosts' reports of a deep check together, and names the chips and the links that stand out."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from tpusystem.api.deep_check import MOST_FAULTS, DeepCheck, SlowLink, WrongChip
from tpusystem.model.deep_checks import SLOW_BY_SECONDS, Chip, DeepCheckReport
from tpusystem.model.errors import listed
from tpusystem_operator.decisions.diagnosis.blame import NO_CULPRIT
from tpusystem_operator.decisions.findings.common import in_a_sentence
from tpusystem_operator.decisions.state.workers import WorkerState

SLOW_FACTOR = 1.75

_MOST_NAMED = 3

_Link = tuple[Chip, Chip]


def of(workers: Sequence[WorkerState], chips_in_all: int, request: str | None, now: float) -> DeepCheck:
    reports = [(one, one.report.deep_check) for one in workers if one.report and one.report.deep_check]
    hosts = {
        Chip(one.slice_index, at[:3]): one
        for one in workers
        if one.report and one.report.host
        for at in one.report.host.coordinates
    }
    steps = min(report.steps for _, report in reports)
    wrong = [
        WrongChip(host=worker.culprit, chip=one.chip, wrong_steps=one.count)
        for worker, report in reports
        for one in report.wrong
    ]
    times = _times(reports, hosts)
    kinds = _by_kind(times, hosts)
    slow = _slow_links(kinds, hosts)
    by_place = {(one.slice_index, one.status.id): one for one in workers}
    sentences = [_of_a_chip(one, by_place, steps) for one in wrong[:_MOST_NAMED]]
    named = wrong[:MOST_FAULTS]
    if len(wrong) > max(chips_in_all / 2, 1):
        sentences = [f"{len(wrong)} of {chips_in_all} chips disagree on the same steps. {NO_CULPRIT}"]
        named = []
    elif len(wrong) > _MOST_NAMED:
        sentences.append(f"{len(wrong)} chips were wrong in all.")
    sentences += [_of_a_link(one, by_place) for one in slow[:_MOST_NAMED]]
    if len(slow) > _MOST_NAMED:
        sentences.append(f"{len(slow)} links were slow in all.")
    if not steps:
        sentences.append("A host ran no step, so the chips have not been compared.")
    named_hosts = {one.host for one in named}
    in_doubt = dict.fromkeys(one.host for one in wrong if one.host not in named_hosts)
    compared = sum(len(alike) for alike in kinds if len(alike) > 1)
    agreed = f"Every chip gave the same results in {steps:,} steps" + (
        f", and none of {compared:,} links is slow." if compared else "."
    )
    unjudged = [_of_a_lone_link(alike, hosts) for alike in kinds if len(alike) == 1]
    return DeepCheck(
        request=request,
        time=now,
        passed=not sentences,
        message=" ".join([*(sentences or [agreed]), *unjudged]),
        steps=steps,
        links=len(times),
        sdc_checker=all(report.sdc_checker for _, report in reports),
        wrong_chips=tuple(named) or None,
        hosts_in_doubt=tuple(in_doubt)[:MOST_FAULTS] or None,
        slow_links=tuple(slow[:MOST_FAULTS]) or None,
    )


def name_of(chip: Sequence[int]) -> str:
    return f"({', '.join(map(str, chip))})"


def _times(
    reports: Sequence[tuple[WorkerState, DeepCheckReport]], hosts: dict[Chip, WorkerState]
) -> dict[_Link, float]:
    """A link is as slow as its slower direction."""
    times: dict[_Link, float] = defaultdict(float)
    for worker, report in reports:
        for one in report.links:
            here, there = Chip(worker.slice_index, one.chip), Chip(one.other_slice, one.other_chip)
            if hosts.get(here) is worker and there in hosts:
                link = min(here, there), max(here, there)
                times[link] = max(times[link], one.seconds)
    return times


def _by_kind(times: dict[_Link, float], hosts: dict[Chip, WorkerState]) -> list[dict[_Link, float]]:
    """Links within a host, between hosts and between slices are each compared among themselves."""
    kinds: dict[tuple[bool, bool], dict[_Link, float]] = defaultdict(dict)
    for (a, b), seconds in times.items():
        kinds[a.slice == b.slice, hosts[a] is hosts[b]][a, b] = seconds
    return list(kinds.values())


def _slow_links(kinds: Sequence[dict[_Link, float]], hosts: dict[Chip, WorkerState]) -> list[SlowLink]:
    slow = []
    for alike in kinds:
        usual = statistics.median_low(alike.values())
        slow += [
            SlowLink(
                hosts=tuple(hosts[end].culprit for end in link),
                chips=tuple(end.position for end in link),
                seconds=seconds,
                usual_seconds=usual,
            )
            for link, seconds in alike.items()
            if seconds > max(usual * SLOW_FACTOR, usual + SLOW_BY_SECONDS)
        ]
    return sorted(slow, key=lambda one: -one.seconds)


def _of_a_chip(one: WrongChip, workers: dict[tuple[int, int], WorkerState], steps: int) -> str:
    title = workers[one.host.slice, one.host.worker].title
    how_often = f"{one.wrong_steps:,} of {steps:,} steps"
    return f"{title} gave a wrong result in {how_often}, on its chip at {name_of(one.chip)}."


def _of_a_link(one: SlowLink, workers: dict[tuple[int, int], WorkerState]) -> str:
    titles = (workers[host.slice, host.worker].title for host in one.hosts)
    ends = (
        f"{name_of(chip)} of {in_a_sentence(title)}" for chip, title in zip(one.chips, titles, strict=True)
    )
    return (
        f"The link between {listed(ends)} took {one.seconds * 1000:,.0f} ms, "
        f"where others take {one.usual_seconds * 1000:,.0f} ms."
    )


def _of_a_lone_link(alike: dict[_Link, float], hosts: dict[Chip, WorkerState]) -> str:
    [(link, seconds)] = alike.items()
    ends = listed(dict.fromkeys(in_a_sentence(hosts[end].title) for end in link))
    took = f"The link of {ends} took {seconds * 1000:,.0f} ms."
    return f"{took} It is the only one of its kind, so it is not judged."
