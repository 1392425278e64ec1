"""What status says of outputs that are on no storage, and so must be held until somebody fetches them."""

import shlex
from collections.abc import Sequence

from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.common import Metadata, Model
from tpusystem.model import labels
from tpusystem.model.errors import listed
from tpusystem.model.sizes import byte_size

ALL_FETCHED = "all"


class HeldOutputs(Model):
    bytes: int
    """How much there is. An empty file counts as one byte, and a worker whose agent is down as none."""
    workers: str
    """The workers that have some, such as `0-3`."""
    pods: str
    """A hash of those workers' pods, by which the operator notices that one has gone."""


class SmallOutputs(Model):
    workers: str
    """The workers that wrote exactly these files, such as `0-3`."""
    bytes: int
    """Their size on each."""
    data: str
    """A zip archive in base64. `kubectl tpu cp` reads it."""


class SystemOutputs(Model):
    runs: tuple[str, ...]
    """The names of the runs that wrote them, up to 32."""
    bytes: int
    """How much there is in all."""
    message: str | None = None
    """What waits for them to be fetched, if anything does."""

    def describe(self, system: str, downloads: Sequence[str] | None = None) -> str:
        what = f"hold {byte_size(self.bytes)} of" if self.bytes else "may hold"
        fetch = how_to_fetch(self.runs[0] if len(self.runs) == 1 else "RUN", downloads)
        return (
            f"The pods of {system} {what} outputs that nobody has fetched, from "
            f"{listed(self.runs)}. {fetch}, or delete the run{'s' * (len(self.runs) > 1)}."
        )


def edit_id(system: Metadata) -> str:
    """Changes with every edit that can replace the pods. A new queue label does not raise the generation."""
    return labels.digest(f"{system.uid}/{system.generation}/{system.labels.get(KUEUE_LABEL, '')}", 16)


def why_a_fetch_is_not_enough(runs: Sequence[str]) -> str:
    return f"An unfinished run needs those of {listed(runs)} even after a fetch, so cancel it first."


def how_to_fetch(run: str, downloads: Sequence[str] | None) -> str:
    """The pods hold the output folder and `spec.download`. `downloads` is None if that is unknown."""
    paths = dict.fromkeys(["", *(downloads or ())])
    commands = [f"`kubectl tpu cp {shlex.quote(f'{run}:{path}')} FOLDER`" for path in paths]
    named = f" (`{run}:PATH` for a path that --download named)" if downloads is None else ""
    return f"Fetch them with {listed(commands)}{named}"
