"""The record that each environment keeps of its build, and which environments must go."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tpusystem.model import wire
from tpusystem_agent.local_cache.environments import Environment
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.starting.dependencies import home
from tpusystem_agent.supervisor.starting.dependencies.inputs import Inputs, State, state_of_secrets

_FILE = "build.json"


@dataclass(frozen=True)
class Build:
    """It is first written before the build begins, so that one that is cut short is cleared away too."""

    owner: str
    recipe: str
    """A digest of the run's fields that say what to build."""
    run: str
    used_by: str
    """The UID of the latest run."""
    has_setup: bool
    salt: str
    secrets: State
    """The secrets that the build may have stored."""
    inputs: Inputs
    state: State = field(default_factory=dict)
    changes: tuple[str, ...] = ()
    """What it changed in the run's folder."""
    home_entries: tuple[str, ...] | None = None
    """What its setup left in its home folder. None until then, and if it has no such folder."""
    seal: str | None = None
    """The environment's seal after the build. None if it cannot be reused."""

    def write(self, environment: Environment) -> None:
        unfinished = environment.path / f"{_FILE}.new"
        unfinished.write_bytes(wire.encode(self))
        unfinished.replace(environment.path / _FILE)


def builds_in(environments: Path) -> dict[Environment, Build]:
    """The most recently used first."""
    found = {}
    for path in sorted(environments.glob(f"*/{_FILE}"), key=lambda path: -path.stat().st_mtime_ns):
        with suppress(OSError, TypeError, ValueError):
            found[Environment(path.parent)] = wire.decode(Build, json.loads(path.read_bytes()))
    return found


def clear_away(environments: Path, owner: str, secrets: Mapping[str, str]) -> None:
    """Removes the environments that cannot be reused, or may hold a secret that the next run lacks."""
    for environment, build in builds_in(environments).items():
        if build.home_entries is not None:
            home.hand_back(environment.home, build.home_entries)
        theirs = {name: secrets[name] for name in build.secrets if name in secrets}
        is_private = build.secrets and (
            build.owner != owner or build.secrets != state_of_secrets(theirs, build.salt)
        )
        if is_private or build.seal is None:
            _discard(environment)


def discard_setups(environments: Path) -> None:
    """A setup can change anything on the pod, so after the next one, no earlier one can be relied on."""
    for environment, build in builds_in(environments).items():
        if build.has_setup:
            _discard(environment)


def _discard(environment: Environment) -> None:
    """The record goes last. If the container dies meanwhile, the next start still knows to clear a login."""
    for path in (environment.home, environment.kept, environment.path):
        remove(path)
