"""Says what one pod template has that another lacks."""

from collections.abc import Iterator
from typing import Any

# These keys identify an entry of a list, in order of preference.
_IDENTITIES = ("mountPath", "name", "key")


def dropped(old: Any, new: Any) -> list[str]:
    """Returns paths such as `spec.volumes[data]`. They contain no values, which may be secret."""
    return [path.removeprefix(".") for path in _dropped(old, new, "")]


def _dropped(old: Any, new: Any, path: str) -> Iterator[str]:
    theirs = _parts(new)
    for name, part in _parts(old).items():
        # It is more useful to name the dropped volumes than to say that `spec` or `volumes` is dropped.
        is_a_collection = not name.startswith("[") or name == "[worker]"
        if theirs.get(name) is not None or (is_a_collection and _parts(part)):
            yield from _dropped(part, theirs.get(name), path + name)
        elif part not in (None, {}, [], "worker"):
            yield path + name


def _parts(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {f".{key}": item for key, item in value.items()}
    entries = [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
    return {f"[{_identity(entry, index)}]": entry for index, entry in enumerate(entries)}


def _identity(entry: dict[str, Any], index: int) -> object:
    # As in `envFrom`, the name may be one level down.
    holders = [entry, *(inner for inner in entry.values() if isinstance(inner, dict))]
    return next((holder[key] for holder in holders for key in _IDENTITIES if key in holder), index)
