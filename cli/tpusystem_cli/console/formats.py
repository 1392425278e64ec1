"""Writes for programs: `-o json` and `-o yaml`. Both escape control characters."""

import json
import sys
from collections.abc import Iterable
from enum import Enum

import yaml


class Format(str, Enum):
    JSON = "json"
    YAML = "yaml"


class _Dumper(yaml.CSafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        """A script stays readable. The emitter falls back on quotes for control characters."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(data: object, output: Format) -> str:
    if output is Format.JSON:
        return json.dumps(data, indent=2) + "\n"
    # Going through JSON turns tuples into lists, and leaves nothing shared that would become an alias.
    return yaml.dump(json.loads(json.dumps(data)), Dumper=_Dumper, sort_keys=False)


def emit(data: object, output: Format) -> None:
    sys.stdout.write(dump(_without_managed_fields(data), output))
    sys.stdout.flush()


def emit_list(resources: Iterable[object], output: Format) -> None:
    emit({"apiVersion": "v1", "kind": "List", "items": list(resources)}, output)


def _without_managed_fields(data: object) -> object:
    if isinstance(data, dict) and "metadata" in data:
        return {**data, "metadata": {k: v for k, v in data["metadata"].items() if k != "managedFields"}}
    if isinstance(data, dict) and "items" in data:
        return {**data, "items": list(map(_without_managed_fields, data["items"]))}
    return data
