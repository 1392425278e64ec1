"""Turns pydantic's findings into sentences that name the field."""

import re

from pydantic import ValidationError

_SHOWN = 5
_LIMITS = {
    "greater_than_equal": "must be at least {ge:,}{unit}, not {given!s:.60}",
    "less_than_equal": "must be at most {le:,}{unit}, not {given!s:.60}",
    "string_too_short": "cannot be empty",
    "too_short": "cannot be empty",
    "string_too_long": "can have at most {max_length:,} characters",
    "too_long": "can have at most {max_length:,} entries",
}


def describe(error: ValidationError, under: str = "") -> str:
    sentences = []
    # pydantic also calls a list too short when it refuses all of its entries. That finding is dropped.
    parents = {finding["loc"][:-1] for finding in error.errors()}
    findings = [one for one in error.errors() if one["type"] != "too_short" or one["loc"] not in parents]
    for finding in findings[:_SHOWN]:
        path = under + "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in finding["loc"]
        )
        path = path.lstrip(".")
        if finding["type"] == "missing":
            sentences.append(f"{path} is required.")
        elif finding["type"] == "extra_forbidden":
            sentences.append(f"{path} is not a known field. Check its spelling and indentation.")
        elif finding["type"] == "string_type":
            sentences.append(f"{path} must be text. Put {finding['input']!r:.60} in quotes.")
        elif finding["type"] == "model_type":
            sentences.append(f"{path} must be a mapping, not {finding['input']!r:.60}.")
        elif rule := _LIMITS.get(finding["type"]):
            unit = " s" if re.search("[Ss]econds", path) else ""
            limits = {"given": finding["input"], "unit": unit, **finding.get("ctx", {})}
            sentences.append(f"{path} {rule.format(**limits)}.")
        else:
            sentences.append(f"{path}: {finding['msg']}, not {finding['input']!r:.60}.")
    return " ".join(sentences)
