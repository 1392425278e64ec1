"""Reads a YAML or JSON file as kubectl would, within limits that make any refusal quick."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tpusystem.api.template import without_nulls
from tpusystem.model.errors import InvalidSpec, quoted

MAX_BYTES = 4 << 20
MAX_DEPTH = 64

_MAX_EXPANDED_BYTES = 4 * MAX_BYTES
_BYTES_PER_NODE = 48


class _ManifestLoader(yaml.CSafeLoader):
    """To Kubernetes, 2025-01-31 and 12:30 are text, and 4.0 is a whole number."""

    def construct_text(self, node: yaml.ScalarNode) -> object:
        return self.construct_scalar(node)

    def construct_number(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value:
            return node.value
        if node.tag.endswith(":int"):
            return self.construct_yaml_int(node)
        number = self.construct_yaml_float(node)
        return int(number) if number.is_integer() else number


for _tag in ("timestamp", "value", "binary"):
    _ManifestLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ManifestLoader.construct_text)
for _tag in ("int", "float"):
    _ManifestLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _ManifestLoader.construct_number)


def source_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_documents(path: Path) -> list[Any]:
    """The documents that are not empty, as JSON data without nulls. The path `-` is standard input."""
    name = source_name(path)
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidSpec(f"{name} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InvalidSpec(f"{name} is over {MAX_BYTES >> 20} MiB. Pass only the manifests that matter here.")
    try:
        _SizeCheck().check(content)
        documents = json.loads(json.dumps(list(yaml.load_all(content, _ManifestLoader))))
    except yaml.MarkedYAMLError as error:
        raise InvalidSpec(f"{name}{_located(error)}") from None
    except yaml.reader.ReaderError as error:
        raise InvalidSpec(f"{name}, byte {error.position}: {error.reason}. Save it as UTF-8 text.") from None
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidSpec(f"{name} holds a value that Kubernetes cannot take: {error}.") from None
    return [without_nulls(document) for document in documents if document is not None]


def _located(error: yaml.MarkedYAMLError) -> str:
    line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    sentence = f"{line}: {' '.join(filter(None, [error.problem, error.context]))}."
    if isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
        return (
            f"{sentence} Check the indentation and quotes there, "
            "and look for tabs, no-break spaces and Markdown's ``` lines."
        )
    return sentence


@dataclass
class _Open:
    """A mapping or list that has begun."""

    anchor: str | None
    size_before: int
    keys: dict[str, int] | None
    """Each key's line. None in a list."""
    children: int = 0
    height: int = 1


@dataclass
class _SizeCheck:
    """Measures a file as if its aliases were expanded, from the parser's events and without building it."""

    size: int = 0
    stack: list[_Open] = field(default_factory=list)
    anchors: dict[str | None, tuple[int, int]] = field(default_factory=dict)
    """The size and height of what each stands for."""

    def check(self, content: bytes) -> None:
        for event in yaml.parse(content, _ManifestLoader):
            if isinstance(event, yaml.NodeEvent):
                self._begin(event)
            elif isinstance(event, yaml.CollectionEndEvent):
                done = self.stack.pop()
                self._end(done.anchor, self.size - done.size_before, done.height)

    def _begin(self, event: yaml.NodeEvent) -> None:
        self._count_in_parent(event)
        size, height = _BYTES_PER_NODE + len(getattr(event, "value", "")), 0
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _refusal(event, f"the alias *{event.anchor} has no finished anchor before it")
            size, height = self.anchors[event.anchor]
        if isinstance(event, yaml.CollectionStartEvent):
            self.anchors.pop(event.anchor, None)
            self.stack.append(
                _Open(event.anchor, self.size, {} if isinstance(event, yaml.MappingStartEvent) else None)
            )
        else:
            self._end(event.anchor, size, height)
        self.size += size
        if len(self.stack) + height > MAX_DEPTH:
            raise _refusal(event, f"it is nested more than {MAX_DEPTH} levels deep")
        if self.size > _MAX_EXPANDED_BYTES:
            raise _refusal(
                event, "with its aliases expanded, it is too large. Split it, or use fewer aliases"
            )

    def _end(self, anchor: str | None, size: int, height: int) -> None:
        self.anchors[anchor] = size, height
        if self.stack:
            self.stack[-1].height = max(self.stack[-1].height, height + 1)

    def _count_in_parent(self, event: yaml.NodeEvent) -> None:
        if not self.stack:
            return
        parent = self.stack[-1]
        parent.children += 1
        if parent.keys is not None and parent.children % 2 and isinstance(event, yaml.ScalarEvent):
            if event.value in parent.keys:
                raise _refusal(
                    event,
                    f"the key {quoted(event.value)} is also on line {parent.keys[event.value]}, which is "
                    "ambiguous. Remove one, or put `---` between two documents",
                )
            parent.keys[event.value] = event.start_mark.line + 1 if event.start_mark else 0


def _refusal(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
