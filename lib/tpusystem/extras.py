"""The optional parts of the package, and the command that adds one to this installation.

The command never names `tpusystem` alone, because a package index could answer with somebody else's package.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpusystem import platforms

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_NAME = "tpusystem"
_OPERATOR = ("aiohttp", "apprise", "cryptography", "kopf", "prometheus_client", "pythonjsonlogger", "uvloop")
MODULES = {
    "dashboard": ("flask", "plotly", "waitress"),
    "jupyter": ("ipykernel",),
    "operator": _OPERATOR,
    "sandbox": (*_OPERATOR, "jax", "optax", "orbax", "psutil", "rattler"),
}
"""The modules without which each extra cannot start."""


def is_installed(extra: str) -> bool:
    return all(map(find_spec, MODULES[extra]))


def missing_message(subject: str, extra: str) -> str:
    # This is slow to import, and only an error needs it.
    from importlib.metadata import PackageNotFoundError, distribution

    problem = f"{subject} needs the `{extra}` extra, which is not installed."
    try:
        command = install_command(extra, distribution(_NAME), Path(sys.prefix))
    except PackageNotFoundError:
        return f"{problem} In the checkout, install it with: {_joined([*_installer(), f'.[{extra}]'])}"
    return f"{problem} Install it with: {command}"


def install_command(extra: str, installed: "Distribution", environment: Path) -> str:
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    tool = _uv_tool_requirements(environment)
    # `uv tool install` drops whatever it is not given again: earlier extras, and packages from --with.
    if len(tool) == 1 and (source := _source(origin, sorted({extra, *tool[0].get("extras", ())}))):
        return _joined(["uv", "tool", "install", *source])
    return _joined([*_installer(), *(_source(origin, [extra]) or _requirements_of(extra, installed))])


def _installer() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install"]
    return ["uv", "pip", "install", "--python", sys.executable]


def _source(origin: dict[str, Any], extras: list[str]) -> list[str]:
    """Returns the arguments that install the same code again, or none if it cannot be found."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    url, chosen = origin.get("url", ""), f"[{','.join(extras)}]"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.startswith("file:"):
        path = Path(url2pathname(urlsplit(url).path))
        editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, f"{path}{chosen}"] if path.exists() else []
    inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return [f"{_NAME}{chosen} @ {url}{inner}"] if url else []


def _requirements_of(extra: str, installed: "Distribution") -> Iterator[str]:
    for line in installed.requires or ():
        requirement, _, marker = map(str.strip, line.partition(";"))
        if re.search(rf"""extra == ['"]{extra}['"]""", marker):
            if own := re.fullmatch(rf"{_NAME}\[(.+)\]", requirement):
                for other in own[1].split(","):
                    yield from _requirements_of(other, installed)
            else:
                yield requirement


def _uv_tool_requirements(environment: Path) -> list[dict[str, Any]]:
    import tomllib

    with suppress(OSError, ValueError, LookupError):
        receipt = tomllib.loads((environment / "uv-receipt.toml").read_text("utf-8"))
        return [one if isinstance(one, dict) else {} for one in receipt["tool"]["requirements"]]
    return []


def _joined(words: list[str]) -> str:
    if platforms.WINDOWS:  # Its shells agree only on double quotes.
        return " ".join(word if re.fullmatch(r"[\w:\\/.-]+", word) else f'"{word}"' for word in words)
    return shlex.join(words)
