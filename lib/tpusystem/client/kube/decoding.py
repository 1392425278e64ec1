"""Decodes the API server's answers, so that one deeply nested resource spoils no listing that it is in.

A pod template may be nested thousands of levels deep, which is beyond Python's JSON decoder and all else
that recurses. What lies deeper than any usable resource goes is replaced by a note.
"""

import json
import re
import warnings
from typing import Any

from tpusystem.client.errors import ClusterWarning

MAX_DEPTH = 100
TOO_DEEP = "(nested too deeply to show)"

_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<opening>[\[{])|(?P<closing>[\]}])')


def decode(answer: bytes) -> dict[str, Any]:
    """A resource, a list of them or a watch event. Raises `TypeError` or `ValueError` for anything else."""
    try:
        data = dict(json.loads(answer))
        if len(_levels(data)) <= MAX_DEPTH:
            return data
    except RecursionError:
        pass
    data = dict(json.loads(_without_deep_levels(answer)))
    for resource in data.get("items") or [data.get("object", data)]:
        if TOO_DEEP in json.dumps(resource):
            message = f"{title(resource)} is nested too deeply to be read whole. Correct it, or delete it."
            warnings.warn(message, ClusterWarning, stacklevel=1)
    return data


def title(resource: dict[str, Any]) -> str:
    metadata = resource.get("metadata", {})
    return f"{resource.get('kind', 'The resource')} {metadata.get('namespace')}/{metadata.get('name')}"


def _levels(data: Any) -> list[list[Any]]:
    """The mappings and lists at each depth."""
    levels = [[data]]
    while inner := [
        value
        for outer in levels[-1]
        for value in (outer.values() if isinstance(outer, dict) else outer)
        if isinstance(value, (dict, list))
    ]:
        levels.append(inner)
    return levels


def _without_deep_levels(answer: bytes) -> bytes:
    kept: list[bytes] = []
    depth = start = 0
    for token in _STRING_OR_BRACKET.finditer(answer):
        if token["opening"]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += answer[start : token.start()], json.dumps(TOO_DEEP).encode()
        elif token["closing"]:
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    return b"".join([*kept, answer[start:]])
