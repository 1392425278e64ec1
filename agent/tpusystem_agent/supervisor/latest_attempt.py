"""What a visitor to the pod is told, and can attach to. It outlasts an update or a restart of the agent."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field

from tpusystem_agent.supervisor.disk.paths import LIBRARY, Paths
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.monitoring.session_timer import SessionTimer
from tpusystem_agent.supervisor.stdio.console import Console
from tpusystem_agent.supervisor.stdio.output import OutputCopier


@dataclass
class LatestAttempt:
    stored: StoredAttempt
    events: ProgramEvents
    console: Console | None = None
    session: SessionTimer | None = None
    session_output: OutputCopier | None = None
    is_running: bool = True
    variables: dict[str, str] = field(default_factory=dict)
    """They hold none of the run's secrets."""

    @classmethod
    def of_an_earlier_agent(cls, stored: StoredAttempt, paths: Paths) -> "LatestAttempt":
        latest = cls(stored, ProgramEvents(paths.epoch_dir), is_running=False)
        with suppress(OSError, ValueError):
            saved = json.loads(paths.visitors_variables.read_bytes())
            if saved["of"] == [stored.uid, stored.attempt]:
                # An update removes the earlier agent's library.
                folders = saved["variables"]["PYTHONPATH"].split(os.pathsep)
                path = os.pathsep.join(str(LIBRARY) if one == saved["library"] else one for one in folders)
                latest.variables = saved["variables"] | {"PYTHONPATH": path}
        return latest

    def save_variables(self, paths: Paths) -> None:
        attempt = [self.stored.uid, self.stored.attempt]
        saved = {"of": attempt, "library": str(LIBRARY), "variables": self.variables}
        paths.visitors_variables.write_text(json.dumps(saved))
