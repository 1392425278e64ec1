"""Finds the values that a submitter brings for a run's secrets, and puts them into the run encrypted."""

import os
from collections.abc import Mapping
from typing import Any

from tpusystem.api.own_secrets import LONGEST_SEALED, OwnSecrets, SystemKey
from tpusystem.client.kube.server import Resource
from tpusystem.client.systems import secrets
from tpusystem.client.systems.sealing_keys import SealingKey
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem.model.sealing import seal_key, seal_values


def own_values(fields: Mapping[str, Any]) -> dict[str, str]:
    """A run's `secrets` are names, which are looked up in this process's environment, or a mapping to values.

    What has no value here is left to the system's shared secrets.
    """
    given = fields.get("secrets") or ()
    if isinstance(given, str):
        raise InvalidSpec('secrets must be a list of names, such as ["HF_TOKEN"], or a mapping to values.')
    if not isinstance(given, Mapping):
        given = {name: os.environ.get(name) or None for name in given}
    secrets.check(given)
    return {name: value for name, value in given.items() if value}


def shared_names(spec: Resource, own: Mapping[str, str]) -> list[str]:
    return [name for name in spec.get("secrets", ()) if name not in own]


class Sealer:
    """Runs with equal values get equal ciphertext, so that a spare is set up only once for a sweep."""

    def __init__(self, keys: Mapping[str, SealingKey]) -> None:
        self._keys = keys
        self._sealed: dict[object, Resource] = {}

    def sealed(self, spec: Resource, own: Mapping[str, str]) -> Resource:
        """Moves the submitter's names out of `secrets`, which an older operator would treat as shared."""
        if not own:
            return spec
        owner = spec.get("owner", "")
        if (alike := (owner, *own.items())) not in self._sealed:
            self._sealed[alike] = self._seal(own, owner).to_resource()
        rest = {name: value for name, value in spec.items() if name != "secrets"}
        shared = shared_names(spec, own)
        return rest | {"ownSecrets": self._sealed[alike]} | ({"secrets": shared} if shared else {})

    def _seal(self, own: Mapping[str, str], owner: str) -> OwnSecrets:
        values, values_key = seal_values(own)
        if len(values) > LONGEST_SEALED:
            raise InvalidSpec(
                f"The values of {listed(own)} are too long together: a run can bring about 256 KiB. "
                "Mount larger secrets in the system's template."
            )
        systems = {
            system: SystemKey(name=key.name, sealed=seal_key(values_key, key.value, owner))
            for system, key in self._keys.items()
        }
        return OwnSecrets(names=tuple(own), sealed=values, systems=systems)
