"""Tells the entries of a `uv.lock` or a `pylock.toml` apart. Only uv itself reads what they mean."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_HEADING = re.compile(r"^\[\[packages?\]\]\s*$", re.MULTILINE)
_LOCAL = re.compile(
    r"^(source = \{ (editable|directory|path) =|directory =|archive = \{ path =)", re.MULTILINE
)
_FIELD = re.compile(r"""^(name|version)\s*=\s*["']([^"']+)["']""", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    name: str
    version: str
    text: str

    @property
    def is_from_an_index(self) -> bool:
        return "\nsource = { registry = " in self.text

    @property
    def is_local(self) -> bool:
        return _LOCAL.search(self.text) is not None

    @property
    def is_remote_source(self) -> bool:
        """A Git repository or an address, whose content can change under one name."""
        return "\nsource = { git = " in self.text or "\nsource = { url = " in self.text


def entries_of(lock: str) -> Iterator[Entry]:
    for text in _HEADING.split(lock)[1:]:
        fields = dict(reversed(_FIELD.findall(text)))
        yield Entry(fields.get("name", ""), fields.get("version", ""), text.strip())


def changed_between(old: str, new: str) -> set[str]:
    """The packages whose entries differ. uv would keep one whose files changed and whose version did not."""
    return {entry.name for entry in {*entries_of(old)} ^ {*entries_of(new)}}
