"""The dashboard's packages are an extra."""

from pathlib import Path

from tpusystem import extras
from tpusystem.model.errors import InvalidSpec

DEFAULT_DOWNLOADS = Path("~/Downloads/tpusystem")


def require_extra() -> None:
    if not extras.is_installed("dashboard"):
        raise InvalidSpec(extras.missing_message("The dashboard", "dashboard"))
