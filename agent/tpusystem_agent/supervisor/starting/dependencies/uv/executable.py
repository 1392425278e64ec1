"""Finds a uv that is recent enough: the image's, or else one that this pod fetches once for each owner."""

import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.starting.dependencies.build_commands import (
    BuildCommands,
    SetupFailed,
    our_program,
)

_OLDEST = (0, 10)
_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_REGISTRY = re.compile(r'^source = \{ registry = "(https?://[^"]+)" \}', re.MULTILINE)


async def find(commands: BuildCommands, given: dict[str, str], folder: Path, lock: str) -> str:
    """`folder` is where a fetched one is kept. `lock` is the text of the project's, if it has one."""
    fetched = folder / "bin" / "uv"
    for found in filter(None, [shutil.which("uv", path=given.get("PATH")), shutil.which(fetched)]):
        version = re.match(
            r"uv (\d+)\.(\d+)", await commands.answer_of([found, "--version"], Path("/"), given) or ""
        )
        if version and tuple(map(int, version.groups())) >= _OLDEST:
            return found
    unfinished = folder.with_suffix(".new")
    for path in (folder, unfinished):
        remove(path)
    unfinished.mkdir(parents=True)
    commands.output.say("Fetching uv, which the image lacks or has in too old a release.")
    await _fetch(commands, given, unfinished, lock)
    unfinished.rename(folder)
    return str(fetched)


async def _fetch(commands: BuildCommands, given: dict[str, str], folder: Path, lock: str) -> None:
    index = next(filter(None, map(given.get, _INDEXES)), None)
    oldest = ".".join(map(str, _OLDEST))
    if pip := next(_pips(), None):
        # pip knows its own settings and its default index, and none of uv's.
        settings = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0"}
        settings |= {"PIP_INDEX_URL": index} if index else {}
        options = ["--quiet", "--no-input", "--only-binary=:all:", f"--target={folder}", f"uv>={oldest}"]
        await commands.run("fetch uv", [sys.executable, *pip, "install", *options], folder, given | settings)
    elif index := index or next((url for url, _ in Counter(_REGISTRY.findall(lock)).most_common(1)), None):
        command = our_program(f"{__package__}.download", str(folder / "bin" / "uv"), oldest)
        await commands.run("fetch uv", command, folder, given | {"UV_DEFAULT_INDEX": index})
    else:
        message = (
            "could not fetch uv: the image has neither uv nor pip, and nothing names a package index. Send "
            "the project's uv.lock, or give the index's address with --env UV_DEFAULT_INDEX=URL"
        )
        raise SetupFailed(message, 1)


def _pips() -> Iterator[list[str]]:
    """The interpreter's arguments that start pip. Python itself usually carries a wheel of it."""
    if find_spec("pip"):
        yield ["-m", "pip"]
    if (spec := find_spec("ensurepip")) and spec.origin:
        yield from ([f"{wheel}/pip"] for wheel in Path(spec.origin).parent.glob("_bundled/pip-*.whl"))
