"""The keys in a system's Secret with which its agents open their runs' own secrets.

A kubelet can take two minutes to update a mounted Secret. So a key serves many runs, and runs are sealed
with the second newest key, which the pods already have. Old keys are removed, after which nobody can
decrypt the secrets of the runs that used them.
"""

import base64
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from tpusystem.client.errors import Conflict, Forbidden
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.run_listing import is_finished
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.systems.secrets import change_secret, find_secret
from tpusystem.model.sealing import KEY_BYTES, KEY_PREFIX

ROTATION_SECONDS = 3600
# We keep the next key, the current one, and the previous one, which another client may be using right now.
_ALWAYS_KEPT = 3


@dataclass(frozen=True, order=True)
class SealingKey:
    name: str
    """It contains the key's creation time, so names sort by age."""
    value: bytes = field(repr=False)

    @classmethod
    def new(cls) -> "SealingKey":
        return cls(f"{_stem(time.time())}.{os.urandom(4).hex()}", os.urandom(KEY_BYTES))

    def entry(self) -> dict[str, str | None]:
        return {self.name: base64.b64encode(self.value).decode()}


def ensure_keys(server: Server, systems: Iterable[Resource]) -> dict[str, SealingKey]:
    """Returns the key to seal with for each system, by name. It adds a key where one is due."""
    try:
        return {system["metadata"]["name"]: _ensure_key(server, system) for system in systems}
    except Forbidden as error:
        raise Forbidden(
            "To bring a secret of your own, you need the right to get, create and patch secrets. "
            f"To use the system's shared one, unset the variable. {error}"
        ) from None


def store_key(server: Server, system: Resource, key: SealingKey) -> None:
    """Stores a key that a run was sealed with before its system was created."""
    change_secret(server, system, find_secret(server, system), key.entry())


def _ensure_key(server: Server, system: Resource) -> SealingKey:
    while True:
        secret = find_secret(server, system)
        keys = _keys_in(secret)
        with suppress(Conflict):
            if not keys or keys[-1].name < _stem(time.time() - ROTATION_SECONDS):
                keys.append(SealingKey.new())
                removed = dict.fromkeys(_unused(server, system, keys[:-_ALWAYS_KEPT]))
                change_secret(server, system, secret, keys[-1].entry() | removed)
            return keys[-2:][0]


def _keys_in(secret: Resource | None) -> list[SealingKey]:
    """Returns the keys, oldest first."""
    entries = (secret or {}).get("data", {}).items()
    return sorted(
        SealingKey(name, base64.b64decode(value)) for name, value in entries if name.startswith(KEY_PREFIX)
    )


def _unused(server: Server, system: Resource, keys: list[SealingKey]) -> set[str]:
    names, metadata = {key.name for key in keys}, system["metadata"]
    for run in server.items(RUNS.path(metadata["namespace"])) if names else ():
        key = run["spec"].get("ownSecrets", {}).get("systems", {}).get(metadata["name"])
        if key and not is_finished(run):
            names.discard(key["name"])
    return names


def _stem(seconds: float) -> str:
    return f"{KEY_PREFIX}{int(seconds):012}"
