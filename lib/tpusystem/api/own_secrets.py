"""The secrets that a run's submitter brought, in the encrypted form in which the run holds them."""

from typing import Annotated

from pydantic import Field

from tpusystem.api.common import Model
from tpusystem.model.commands import SECRET_PATTERN
from tpusystem.model.sealing import SealedSecrets

MOST_SECRETS = 64
MOST_SYSTEMS = 1024
LONGEST_SEALED = 400_000

SecretName = Annotated[str, Field(max_length=253, pattern=SECRET_PATTERN)]


class SystemKey(Model):
    name: str = Field(max_length=253, pattern=r"^tpusystem\.key\.[0-9a-f.]+$")
    """The entry of that system's Secret that opens `sealed`."""
    sealed: str = Field(max_length=256)
    """The key of the values, encrypted."""


class OwnSecrets(Model):
    names: tuple[SecretName, ...] = Field(min_length=1, max_length=MOST_SECRETS)
    """The names of the variables."""
    sealed: str = Field(max_length=LONGEST_SEALED)
    """Their values, encrypted."""
    systems: dict[str, SystemKey] = Field(max_length=MOST_SYSTEMS)
    """The systems that can decrypt the values, by name. A run with a selector goes only to one of these."""

    def for_system(self, system: str) -> SealedSecrets:
        key = self.systems[system]
        return SealedSecrets(self.names, self.sealed, key.name, key.sealed)
