"""Reads an agent's report. A system's own programs could have written it, so all of it is bounded."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from pydantic import TypeAdapter

from tpusystem.model import curves, reported
from tpusystem.model.deep_checks import MOST_LINKS_OF_A_HOST, DeepCheckReport
from tpusystem.model.records import MOST_COMPUTATIONS, MOST_RECENT_LAUNCHES, TEXT_LIMIT, Record
from tpusystem.model.reports import (
    EXCERPT_LIMIT,
    FIRST_IMPORTS_LIMIT,
    MESSAGE_LIMIT,
    MOST_HELD_RUNS,
    MOST_NOTICES,
    OUTPUT_LIMIT,
    SMALL_OUTPUTS_LIMIT,
    STACK_LIMIT,
    Held,
    PackedOutputs,
    Report,
)
from tpusystem.model.training import MOST_EARLIER_CHECKPOINTS, MOST_RESTORES, UNKNOWN_STEP, Training
from tpusystem_operator.agents import observations

_REPORT = TypeAdapter(Report)
_BOOT = re.compile("[0-9a-z]{1,16}")
_EXCERPT = re.compile(f"[A-Za-z0-9+/=]{{1,{EXCERPT_LIMIT}}}")
_PACKED_OUTPUTS = re.compile(f"[A-Za-z0-9+/=]{{1,{SMALL_OUTPUTS_LIMIT}}}")
_CURVES = re.compile(f"[A-Za-z0-9+/=]{{1,{curves.PACKED_LIMIT}}}")
_MOST_ITEMS = 64
_LARGEST_NUMBER = 2**31
_LARGEST_READING = 2**53
_LONGEST_SECONDS = 10**8


def parse_report(line: bytes) -> Report:
    """Raises `ValueError`."""
    report = _REPORT.validate_json(line)
    host, fault, attempt, excerpt = report.host, report.fault, report.attempt, report.excerpt
    outputs, seen = report.outputs, report.observations
    numbers = [report.epoch, report.check_round, report.checked_round, attempt.number if attempt else 0]
    if host:
        numbers += [host.process_index, *(number for place in host.coordinates for number in place)]
    words = [
        *report.rates,
        report.agent,
        report.updating_to,
        report.stack_request,
        report.survey or "",
        host.device_kind if host else "",
        attempt.uid if attempt else "",
        attempt.waiting_for or "" if attempt else "",
        attempt.paused_at or "" if attempt else "",
    ]
    if fault:
        words += [fault.signal or "", fault.check or "", fault.address or ""]
        fault = replace(fault, message=fault.message[:MESSAGE_LIMIT], output=fault.output[-OUTPUT_LIMIT:])
    if not _BOOT.fullmatch(report.boot) or any(len(word) > 253 for word in words):
        raise ValueError("a name in the report is malformed or too long")
    if len(numbers) > 4 * _MOST_ITEMS or len(words) > _MOST_ITEMS or max(map(abs, numbers)) > _LARGEST_NUMBER:
        raise ValueError("the report has too many items, or a number that is too large")
    if attempt and attempt.warning:
        attempt = replace(attempt, warning=attempt.warning[:MESSAGE_LIMIT])
    if attempt and attempt.session_end:
        attempt = replace(attempt, session_end=attempt.session_end[:MESSAGE_LIMIT])
    if attempt and attempt.notices:
        notices = (
            replace(one, message=one.message[:MESSAGE_LIMIT]) for one in attempt.notices[:MOST_NOTICES]
        )
        attempt = replace(attempt, notices=tuple(notices))
    return replace(
        report,
        fault=fault,
        attempt=attempt,
        held=_bounded_holdings(report.held),
        outputs=outputs if outputs and _is_sound(outputs) else None,
        stack=report.stack[:STACK_LIMIT],
        update_failure=report.update_failure and report.update_failure[:MESSAGE_LIMIT],
        first_imports=report.first_imports if len(report.first_imports) <= FIRST_IMPORTS_LIMIT else "",
        curves=report.curves if report.curves and _CURVES.fullmatch(report.curves.data) else None,
        numbers=reported.valid(report.numbers),
        excerpt=excerpt if excerpt and _EXCERPT.fullmatch(excerpt.data) and len(excerpt.uid) <= 253 else None,
        record=_bounded(report.record) if report.record else None,
        training=report.training if report.training and _is_sound_training(report.training) else None,
        observations=seen if seen and observations.are_sound(seen) else None,
        deep_check=report.deep_check and _bounded_deep_check(report.deep_check),
        usage=report.usage if report.usage and _are_plausible(vars(report.usage).values()) else None,
    )


def _bounded_holdings(held: dict[str, Held]) -> dict[str, Held]:
    sound = ((key, one) for key, one in held.items() if len(key) <= 8 and _are_plausible(vars(one).values()))
    # One more is allowed: an agent that refuses a run at the limit briefly holds that run's folder too.
    return dict(islice(sound, MOST_HELD_RUNS + 1))


def _bounded_deep_check(check: DeepCheckReport) -> DeepCheckReport:
    def is_a_chip(position: tuple[int, ...]) -> bool:
        return len(position) == 3 and all(0 <= at <= _LARGEST_NUMBER for at in position)

    wrong = (one for one in check.wrong if is_a_chip(one.chip) and 0 < one.count <= _LARGEST_NUMBER)
    links = (one for one in check.links if is_a_chip(one.chip) and 0 <= one.seconds <= _LONGEST_SECONDS)
    return replace(
        check,
        steps=min(max(check.steps, 0), _LARGEST_NUMBER),
        wrong=tuple(islice(wrong, _MOST_ITEMS)),
        links=tuple(islice((one for one in links if is_a_chip(one.other_chip)), MOST_LINKS_OF_A_HOST)),
    )


def _is_sound(outputs: PackedOutputs) -> bool:
    is_packed = _PACKED_OUTPUTS.fullmatch(outputs.data) is not None
    return is_packed and len(outputs.uid) <= 253 and _are_plausible([outputs.attempt, outputs.size])


def _is_sound_training(training: Training) -> bool:
    checkpoints = [one for one in (training.checkpoint, training.stored, *training.stored_earlier) if one]
    marks = [one for one in (*checkpoints, training.first_report, training.last_report) if one]
    steps = [*training.restored, *(mark.step for mark in marks)]
    seconds = [training.worked, training.blocked_seconds, *(mark.worked for mark in marks)]
    saved = [number for one in checkpoints for number in (one.launch, one.completed_at)]
    return (
        len(training.restored) <= MOST_RESTORES
        and len(training.stored_earlier) <= MOST_EARLIER_CHECKPOINTS
        and _are_plausible([*(step for step in steps if step != UNKNOWN_STEP), *seconds, *saved])
        and max(seconds) <= _LONGEST_SECONDS
    )


def _bounded(record: Record) -> Record | None:
    """Drops a record that the program has corrupted. The rest of the report still counts."""
    computations = record.computations
    words = [record.program, record.place, record.wait and record.wait.what]
    words += [word for one in computations for word in (one.name, one.shapes, one.signature, one.fingerprint)]
    is_sound = (
        _are_plausible([*vars(record).values(), *(one.first_launch for one in computations)])
        and (record.late_share or 0) <= 1
        and len(computations) <= MOST_COMPUTATIONS
        and len(record.recent) <= MOST_RECENT_LAUNCHES
        and all(0 <= index < len(computations) for index in record.recent)
        and all(len(word) <= TEXT_LIMIT for word in words if word)
        and record.quiet_seconds <= _LONGEST_SECONDS
    )
    return replace(record, stack=record.stack[:STACK_LIMIT]) if is_sound else None


def _are_plausible(values: Iterable[object]) -> bool:
    """NaN fails the comparison, so it is not plausible."""
    return all(0 <= value <= _LARGEST_READING for value in values if isinstance(value, int | float))
