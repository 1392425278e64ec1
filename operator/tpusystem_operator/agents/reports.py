"""Reads an agent's report. A system's own programs could have written it, so all of it is bounded."""

import re
from dataclasses import replace

from pydantic import TypeAdapter

from tpusystem.model.reports import MESSAGE_LIMIT, OUTPUT_LIMIT, STACK_LIMIT, Report

_REPORT = TypeAdapter(Report)
_BOOT = re.compile("[0-9a-z]{1,16}")
_MOST_ITEMS = 64
_LARGEST_NUMBER = 2**31


def parse_report(line: bytes) -> Report:
    """Raises `ValueError`."""
    report = _REPORT.validate_json(line)
    host, fault, attempt = report.host, report.fault, report.attempt
    numbers = [report.epoch, report.check_round, report.checked_round, attempt.number if attempt else 0]
    if host:
        numbers += [host.process_index, *(number for place in host.coordinates for number in place)]
    words = [
        *report.rates,
        report.stack_request,
        host.device_kind if host else "",
        attempt.uid if attempt else "",
        attempt.waiting_for or "" if attempt else "",
    ]
    if fault:
        words += [fault.signal or "", fault.check or ""]
        fault = replace(fault, message=fault.message[:MESSAGE_LIMIT], output=fault.output[-OUTPUT_LIMIT:])
    if not _BOOT.fullmatch(report.boot) or any(len(word) > 253 for word in words):
        raise ValueError("a name in the report is malformed or too long")
    if len(numbers) > 4 * _MOST_ITEMS or len(words) > _MOST_ITEMS or max(map(abs, numbers)) > _LARGEST_NUMBER:
        raise ValueError("the report has too many items, or a number that is too large")
    if attempt and attempt.warning:
        attempt = replace(attempt, warning=attempt.warning[:MESSAGE_LIMIT])
    return replace(report, fault=fault, attempt=attempt, stack=report.stack[:STACK_LIMIT])
