"""The secrets that a system's users share, in its own Secret. The operator never reads that."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tpusystem.client.errors import Conflict, Forbidden, NotFound
from tpusystem.client.kube.kinds import SECRETS, SYSTEMS
from tpusystem.client.kube.ownership import owned_by
from tpusystem.client.kube.server import Resource, Server
from tpusystem.model import labels, wire
from tpusystem.model.commands import SECRET_PATTERN
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem.model.sealing import KEY_PREFIX

LONGEST_VALUE = 64 << 10


def check(values: Mapping[str, str | None]) -> None:
    """An error never quotes an invalid key, because the user may have typed a value in its place."""
    for key, value in values.items():
        if not re.fullmatch(SECRET_PATTERN, key) or len(key) > 253:
            raise InvalidSpec(
                "A secret's key is the name of a variable, such as HF_TOKEN. Its value never goes on the "
                "command line, where your shell's history would keep it."
            )
        if value is not None and not (
            value and "\0" not in value and len(os.fsencode(value)) <= LONGEST_VALUE
        ):
            raise InvalidSpec(
                f"The value of {key} must be 1 to {LONGEST_VALUE:,} bytes, with no NUL character."
            )


def find_secret(server: Server, system: Resource) -> Resource | None:
    metadata = system["metadata"]
    return server.find(SECRETS.path(metadata["namespace"], labels.secret_name(metadata["name"])))


def change_secret(
    server: Server, system: Resource, old: Resource | None, changes: Mapping[str, str | None]
) -> None:
    """`changes` are in base64, and None removes an entry. Raises `Conflict` if `old` is out of date."""
    namespace, name = system["metadata"]["namespace"], labels.secret_name(system["metadata"]["name"])
    if old is None:
        metadata = {"name": name, "ownerReferences": owned_by(system)}
        server.create(SECRETS.path(namespace), {"metadata": metadata, "data": changes})
    else:
        unchanged = {"resourceVersion": old["metadata"]["resourceVersion"]}
        server.patch(SECRETS.path(namespace, name), {"metadata": unchanged, "data": changes})


class Secrets:
    def __init__(self, server: Server, system: Resource) -> None:
        self._server = server
        self._system = system
        self._namespace, self._name = system["metadata"]["namespace"], system["metadata"]["name"]

    def list(self) -> list[str]:
        """Returns the keys, without their values."""
        keys = (find_secret(self._server, self._system) or {}).get("data", {})
        return sorted(key for key in keys if key != wire.SECRETS_VERSION and not key.startswith(KEY_PREFIX))

    def set(self, key: str, value: str) -> None:
        """Adds a secret or replaces its value. A run asks for it by its key."""
        self.update({key: value})

    def delete(self, key: str) -> None:
        """Removes a secret. Raises `NotFound` if there is none with this key."""
        check({key: None})
        if key not in (keys := self.list()):
            raise self._missing([key], keys)
        self.update({key: None})

    def require(self, keys: Sequence[str]) -> None:
        """Raises for a missing key. A user who may not read the Secret gets that error from the run."""
        with suppress(Forbidden):
            if keys and (missing := sorted({*keys} - {*(present := self.list())})):
                raise self._missing(missing, present, f"Export {missing[0]} to use a value of your own. ")

    def update(self, values: Mapping[str, str | None]) -> None:
        """None removes a key. Runs that start from now on wait until their nodes have the change."""
        check(values)
        encoded = {
            key: value and base64.b64encode(os.fsencode(value)).decode() for key, value in values.items()
        }
        while encoded:
            with suppress(Conflict):
                if (version := self._write(encoded)) != self._announced():
                    change = {"metadata": {"annotations": {labels.SECRETS_VERSION: str(version)}}}
                    self._system = self._server.patch(SYSTEMS.path(self._namespace, self._name), change)
                return

    def _write(self, encoded: Mapping[str, str | None]) -> int:
        old = find_secret(self._server, self._system)
        data = (old or {}).get("data", {})
        version = _number(base64.b64decode(data.get(wire.SECRETS_VERSION, "")).decode(errors="replace"))
        if (
            old
            and version >= self._announced()
            and all(data.get(key) == value for key, value in encoded.items())
        ):
            return version
        version = max(version, self._announced()) + 1
        changes = {**encoded, wire.SECRETS_VERSION: base64.b64encode(str(version).encode()).decode()}
        change_secret(self._server, self._system, old, changes)
        return version

    def _announced(self) -> int:
        return _number(self._system["metadata"].get("annotations", {}).get(labels.SECRETS_VERSION, ""))

    def _missing(self, keys: Sequence[str], present: Sequence[str], advice: str = "") -> NotFound:
        others = f"Its secrets: {listed(present)}. " if present else ""
        return NotFound(
            f"TPUSystem {self._name} has no secret {listed(keys, 'or')}. {others}{advice}"
            f"To share one with all of its users: kubectl tpu secret set {self._name} {keys[0]}"
        )


def _number(text: str) -> int:
    return int(text[:18]) if text.isdecimal() else 0
