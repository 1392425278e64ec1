"""The colours of phases."""

from tpusystem.api.run import RunPhase
from tpusystem.api.system_status import Phase
from tpusystem_cli.console.terminal import Styled

_COLOURS = {
    "Ready": "green",
    "Succeeded": "green",
    "Running": "cyan",
    "Failed": "red",
    "Pending": "yellow",
    "Initializing": "yellow",
    "Recovering": "yellow",
    "Queued": "yellow",
    "Checking": "yellow",
    "Failing": "red",
}


def phase_cell(phase: Phase | RunPhase | str | None) -> Styled:
    name = phase.value if isinstance(phase, Phase | RunPhase) else phase
    return Styled(name, _COLOURS.get(name)) if name else Styled("-")
