"""A script that prints every field of orders and reports, as the `tpusystem` on its path defines them."""

import json
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from types import UnionType
from typing import get_args, get_origin, get_type_hints

from tpusystem.model.orders import Order
from tpusystem.model.reports import Report


def is_enum(kind):
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Enum)


def spelling(kind):
    """It leaves out our classes' names, which do not travel."""
    if is_dataclass(kind):
        return "object"
    if is_enum(kind):
        return type(next(iter(kind)).value).__name__
    arguments = [spelling(argument) for argument in get_args(kind)]
    if get_origin(kind) is UnionType:
        return " | ".join(arguments)
    name = getattr(kind, "__name__", "...").removesuffix("Type")
    return f"{name}[{', '.join(arguments)}]" if arguments else name


def within(kind):
    return [kind, *(inner for argument in get_args(kind) for inner in within(argument))]


def describe(path, kind, default=MISSING):
    required = default is MISSING
    values = [member.value for inner in within(kind) if is_enum(inner) for member in inner]
    entry = {"type": spelling(kind), "required": required, "values": values or None}
    yield path, entry if required else entry | {"default": default}
    for inner in filter(is_dataclass, within(kind)):
        types = get_type_hints(inner)
        for field in fields(inner):
            own_default = field.default if field.default_factory is MISSING else field.default_factory()
            yield from describe(f"{path}.{field.name}", types[field.name], own_default)


print(json.dumps(dict([*describe("Order", Order), *describe("Report", Report)]), default=vars))
