"""What a Primed program is told, so that it can learn which of its imports can be primed."""

import os
from collections.abc import Sequence
from typing import NamedTuple

TERMS = "TPUSYSTEM_LEARNING"
"""The variable by which a new interpreter is asked to learn. Our `sitecustomize` has the name too."""
OWN_SECONDS = 10
"""How long the program's own code may take among its imports. On trial, its output is held back that long."""


class Terms(NamedTuple):
    files: str
    """The run's folder."""
    own_path: Sequence[str]
    """The entries of its PYTHONPATH that an interpreter lacks while it is primed."""
    run_variables: Sequence[str]
    """The names of the variables that differ there."""

    def encoded(self) -> str:
        return "\n".join([self.files, os.pathsep.join(self.own_path), *self.run_variables])

    @classmethod
    def decoded(cls, text: str) -> "Terms":
        files, own_path, *run_variables = text.split("\n")
        return cls(files, own_path.split(os.pathsep) if own_path else [], run_variables)
