"""Decodes the API server's answers, so that one deeply nested resource spoils no listing that it is in.

A pod template may be nested thousands of levels deep, which is beyond Python's JSON decoder and all else
that recurses. What lies deeper than any usable resource goes is replaced by a note.
"""

import json
import json.scanner
import sys
import threading
import warnings
from typing import Any

from tpusystem.client.errors import ClusterWarning

MAX_DEPTH = 100
TOO_DEEP = "(nested too deeply to show)"

# The API server stores up to 10,000 levels, and the decoder takes two calls for each.
_DEEPEST_RECURSION = 21_000
_raising_the_limit = threading.Lock()


def decode(answer: bytes) -> dict[str, Any]:
    """A resource, a list of them or a watch event. Raises `TypeError` or `ValueError` for anything else."""
    try:
        data = dict(json.loads(answer))
    except RecursionError:
        data = dict(_decode_deep(answer))
    if len(levels := _levels(data)) <= MAX_DEPTH:
        return data
    for outer in levels[MAX_DEPTH - 1]:
        for key in outer if isinstance(outer, dict) else range(len(outer)):
            if isinstance(outer[key], (dict, list)):
                outer[key] = TOO_DEEP
    for resource in data.get("items") or [data.get("object", data)]:
        if TOO_DEEP in json.dumps(resource):
            message = f"{title(resource)} is nested too deeply to be read whole. Correct it, or delete it."
            warnings.warn(message, ClusterWarning, stacklevel=1)
    return data


def title(resource: dict[str, Any]) -> str:
    metadata = resource.get("metadata", {})
    return f"{resource.get('kind', 'The resource')} {metadata.get('namespace')}/{metadata.get('name')}"


def _levels(data: Any) -> list[list[Any]]:
    """Returns the mappings and lists at each depth."""
    levels = [[data]]
    while inner := [
        value
        for outer in levels[-1]
        for value in (outer.values() if isinstance(outer, dict) else outer)
        if isinstance(value, (dict, list))
    ]:
        levels.append(inner)
    return levels


def _decode_deep(answer: bytes) -> Any:
    """Uses the standard library's decoder in Python, which unlike the one in C cannot overflow the stack."""
    decoder: Any = json.JSONDecoder()
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    with _raising_the_limit:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _DEEPEST_RECURSION)
        try:
            return decoder.decode(answer.decode())
        except RecursionError:
            raise ValueError("It is nested more deeply than an API server allows.") from None
        finally:
            sys.setrecursionlimit(limit)
