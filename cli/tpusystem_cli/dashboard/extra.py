"""The dashboard's packages are an extra."""

from importlib.util import find_spec
from pathlib import Path

from tpusystem.model.errors import InvalidSpec

DEFAULT_DOWNLOADS = Path("~/Downloads/tpusystem")


def require_extra() -> None:
    if not all(map(find_spec, ("flask", "plotly", "waitress"))):
        raise InvalidSpec(
            "The dashboard is not installed. Install it with: pip install 'tpusystem[dashboard]'"
        )
