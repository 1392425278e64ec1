"""The colours of phases."""

from tpusystem.api.run import RunPhase
from tpusystem.api.system_status import Phase
from tpusystem_cli.terminal import Styled

_COLOURS = {
    "Ready": "green",
    "Succeeded": "green",
    "Running": "cyan",
    "Failed": "red",
    "Pending": "yellow",
    "Initializing": "yellow",
    "Recovering": "yellow",
    "Queued": "yellow",
}


def phase_cell(phase: Phase | RunPhase | None) -> Styled:
    return Styled(phase.value, _COLOURS.get(phase.value)) if phase else Styled("-")
