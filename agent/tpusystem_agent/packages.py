"""Notices that packages have changed: installing or removing one touches the folder that it is in."""

import site
import sys
from pathlib import Path

_OUR_OWN = str(Path(__file__).parent.parent)


def folders() -> dict[str, int | None]:
    """Where this interpreter finds packages, or would once the folder exists."""
    return {folder: modified_at(folder) for folder in {*sys.path, site.getusersitepackages()} - {_OUR_OWN}}


def modified_at(folder: str) -> int | None:
    try:
        return Path(folder).stat().st_mtime_ns
    except OSError:
        return None
