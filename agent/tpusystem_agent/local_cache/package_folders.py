"""Notices that packages have changed: installing or removing one touches the folder that it is in."""

import site
import sys
from pathlib import Path

_OUR_OWN = str(Path(__file__).parents[2])


def folders() -> dict[str, int | None]:
    """Where this interpreter finds packages, or would once the folder exists."""
    return {folder: modified_at(folder) for folder in {*sys.path, site.getusersitepackages()} - {_OUR_OWN}}


def have_changed(before: dict[str, int | None], but_for: str | None = None) -> bool:
    """`before` is from `folders`. `but_for` skips a run's own folder, which an editable install adds."""
    others = (folder for folder in before if not (but_for and Path(folder).is_relative_to(but_for)))
    return any(modified_at(folder) != before[folder] for folder in others)


def modified_at(folder: str) -> int | None:
    try:
        return Path(folder).stat().st_mtime_ns
    except OSError:
        return None
