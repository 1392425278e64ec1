"""What a format says of each field, and which changes to that break a release."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    type: str
    required: bool
    default: object = None
    values: list | None = None
    """Those of an enum."""


def breaking_changes(released, current):
    """Both map a field's dotted path to its `Field`."""
    found = []
    for path, old in released.items():
        changes = _changes(old, current[path]) if path in current else ["is gone"]
        found += [f"{path} {change}" for change in changes]
    for path, new in current.items():
        # A new object may require fields of its own: a release never sent or stored one.
        if path not in released and new.required and path.rpartition(".")[0] in released:
            found.append(f"{path} is new and required")
    return found


def _changes(old, new):
    if new.type != old.type:
        yield f"was {old.type} and is {new.type}"
    if new.required and not old.required:
        yield "has become required"
    elif not old.required and new.default != old.default:
        yield f"had the default {old.default!r} and has {new.default!r}"
    if new.values is not None and old.values is None:
        yield "has become an enum"
    elif new.values is not None:
        yield from (f"has lost the value {value!r}" for value in old.values if value not in new.values)
