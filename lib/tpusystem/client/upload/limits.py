"""Refuses an upload that is too large, and works out the `--exclude` flags with which it would fit."""

import heapq
import re
import shlex
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

from tpusystem.model import large_files
from tpusystem.model.archive import MAX_BYTES, MAX_FILES
from tpusystem.model.errors import InvalidSpec, byte_count, listed

MOST_COUNTED = 10 * MAX_FILES
_NAMED = 5
_MOST_FLAGS = 8
_CODE = (".py", ".sh", ".toml", ".cfg", ".so")
_ASIDE = re.compile(r"(^|/)(tests?|test_?data|docs?|examples?|notebooks?|benchmarks?)/")


def too_large(root: Path, sizes: dict[str, int], most_bytes: int, remedy: str = "") -> InvalidSpec:
    largest = (
        f"{name} ({byte_count(sizes[name])})" for name in heapq.nlargest(_NAMED, sizes, key=sizes.__getitem__)
    )
    return InvalidSpec(
        f"The files in {root} are {byte_count(sum(sizes.values()))}, over the limit of {_round(most_bytes)}. "
        f"The largest: {listed(largest)}. {remedy and f'{remedy} '}{_advice(sizes, most_bytes)}"
    )


def check_limits(root: Path, sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > large_files.MAX_BYTES:
        raise too_large(root, sizes, large_files.MAX_BYTES)
    if len(sizes) > MAX_FILES:
        counts = Counter(name.partition("/")[0] if "/" in name else "." for name in sizes)
        fullest = listed(f"{name}/ ({count:,} or more)" for name, count in counts.most_common(_NAMED))
        raise InvalidSpec(
            f"{root} has more than {MAX_FILES:,} files to send. Most are in {fullest}. "
            f"{_advice(sizes, MAX_BYTES)}"
        )


def _round(size: int) -> str:
    return f"{size >> 30} GiB" if size >> 30 else f"{size >> 20} MiB"


def _advice(sizes: dict[str, int], most_bytes: int) -> str:
    elsewhere = "data belongs on a volume or in a bucket"
    candidates = _candidates(sizes) if len(sizes) <= MOST_COUNTED else {}
    without_code = {
        key: names for key, names in candidates.items() if not any(n.endswith(_CODE) for n in names)
    }
    least_needed = {key: names for key, names in without_code.items() if all(map(_ASIDE.search, names))}
    choices = (_to_exclude(sizes, these, most_bytes) for these in (least_needed, without_code, candidates))
    patterns = next(filter(None, choices), None)
    if not patterns:
        return f"Leave out what the run does not need, with --exclude or in .tpuignore; {elsewhere}."
    flags = " ".join(f"--exclude {shlex.quote(pattern)}" for pattern in patterns)
    return f"It would fit with `{flags}`, or with those patterns in .tpuignore; {elsewhere}."


def _candidates(sizes: dict[str, int]) -> dict[str, list[str]]:
    """Returns possible patterns, each with the files that it would leave out."""
    candidates: dict[str, list[str]] = defaultdict(list)
    for name in sizes:
        path = PurePosixPath(name)
        for pattern in (f"/{name}", *(f"/{folder}/" for folder in path.parents[:-1])):
            candidates[re.sub(r"[][*?\\]| $", r"\\\g<0>", pattern)].append(name)
        if path.suffix[1:].isalnum() and path.suffix not in _CODE:
            candidates[f"*{path.suffix}"].append(name)
    return candidates


def _to_exclude(sizes: dict[str, int], candidates: dict[str, list[str]], most_bytes: int) -> list[str]:
    """Returns no patterns if a few are not enough. Of equally effective ones, it takes the narrowest."""
    left, chosen = dict(sizes), list[str]()
    while (is_too_large := sum(left.values()) > most_bytes) or len(left) > MAX_FILES:
        gains = {
            pattern: sum(left[name] if is_too_large else 1 for name in names if name in left)
            for pattern, names in candidates.items()
        }
        if len(chosen) == _MOST_FLAGS or not any(gains.values()):
            return []
        chosen.append(max(gains, key=lambda pattern: (gains[pattern], pattern[0] == "/", len(pattern))))
        for name in candidates[chosen[-1]]:
            left.pop(name, None)
    return chosen
