"""A system's own Secret, whose keys its runs can ask for. The operator never reads it."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tpusystem.client.errors import Conflict, Forbidden, NotFound
from tpusystem.client.kinds import SECRETS, SYSTEMS
from tpusystem.client.ownership import owned_by
from tpusystem.client.server import Resource, Server
from tpusystem.model import labels, wire
from tpusystem.model.commands import SECRET_PATTERN
from tpusystem.model.errors import InvalidSpec, listed

LONGEST_VALUE = 64 << 10


def check(values: Mapping[str, str | None]) -> None:
    """Its messages quote no key that is not one: that may be a value."""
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


class Secrets:
    def __init__(self, server: Server, system: Resource) -> None:
        self._server = server
        self._system = system
        self._namespace, self._name = system["metadata"]["namespace"], system["metadata"]["name"]
        self._path = SECRETS.path(self._namespace, labels.secret_name(self._name))

    def list(self) -> list[str]:
        return sorted((self._server.find(self._path) or {}).get("data", {}).keys() - {wire.SECRETS_VERSION})

    def set(self, key: str, value: str) -> None:
        self.update({key: value})

    def delete(self, key: str) -> None:
        check({key: None})
        if key not in (keys := self.list()):
            raise self._missing([key], keys)
        self.update({key: None})

    def require(self, keys: Sequence[str]) -> None:
        """Whoever may not read the Secret can use it too, and hears of a missing key from the run."""
        with suppress(Forbidden):
            if keys and (missing := sorted({*keys} - {*(present := self.list())})):
                raise self._missing(missing, present)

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
        old = self._server.find(self._path)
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
        if old is None:
            metadata = {"name": labels.secret_name(self._name), "ownerReferences": owned_by(self._system)}
            self._server.create(SECRETS.path(self._namespace), {"metadata": metadata, "data": changes})
        else:
            unchanged = {"resourceVersion": old["metadata"]["resourceVersion"]}
            self._server.patch(self._path, {"metadata": unchanged, "data": changes})
        return version

    def _announced(self) -> int:
        return _number(self._system["metadata"].get("annotations", {}).get(labels.SECRETS_VERSION, ""))

    def _missing(self, keys: Sequence[str], present: Sequence[str]) -> NotFound:
        advice = f"Its secrets: {listed(present)}. " if present else ""
        return NotFound(
            f"TPUSystem {self._name} has no secret {listed(keys, 'or')}. {advice}"
            f"To set one: kubectl tpu secret set {self._name} {keys[0]}"
        )


def _number(text: str) -> int:
    return int(text[:18]) if text.isdecimal() else 0
