"""Which packages a folder has, by the names in it. `importlib.metadata` would cost the agent memory."""

import json
import re
import site
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class LocalPackage:
    name: str
    source: Path
    is_editable: bool


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def versions_in(folders: Iterable[str | Path]) -> dict[str, str]:
    """By canonical name. An earlier folder wins."""
    notes = [note for folder in folders for note in Path(folder).glob("*.dist-info")]
    parts = (note.stem.partition("-") for note in reversed(notes))
    return {canonical(name): version for name, _, version in parts}


def in_the_image() -> dict[str, str]:
    return versions_in([*sys.path, site.getusersitepackages()])


def local_packages(folder: Path) -> Iterator[LocalPackage]:
    """Those that were installed from a path."""
    for note in folder.glob("*.dist-info/direct_url.json"):
        origin = json.loads(note.read_bytes())
        if (url := urlsplit(origin["url"])).scheme == "file" and "vcs_info" not in origin:
            is_editable = origin.get("dir_info", {}).get("editable", False)
            yield LocalPackage(
                canonical(note.parent.name.partition("-")[0]), Path(unquote(url.path)), is_editable
            )
