"""The output of several runs, each line under its run's name."""

import sys
import threading
from contextlib import closing

from tpusystem.api.run import RunPhase
from tpusystem.client.errors import ClusterError
from tpusystem.client.kube import interruptible
from tpusystem.client.logs.log_lines import Gap
from tpusystem.client.logs.terminal_text import program_output
from tpusystem.client.runs.run import Run
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.console import terminal


class SweepOutput:
    def __init__(self, runs: RunSet, workers: Selection | None, tail: int | None = None) -> None:
        self._tail = tail
        self._runs = runs
        self._workers = workers
        self._writing = threading.Lock()
        self._closed_pipe: BrokenPipeError | None = None

    def show(self) -> None:
        """Prints the output so far, one run after another."""
        for run in self._runs.runs():
            if run.resource["status"].get("attempt"):
                self._print(run, False, self._tail)

    def follow(self) -> bool:
        """Prints output until all runs have ended, and returns whether all succeeded."""
        readers: dict[str, threading.Thread] = {}
        for number, changed in enumerate(self._runs.changes()):
            # A run that starts later has no past output to shorten.
            tail = None if number else self._tail
            begun = {run.metadata.name for run in changed if run.status.attempt} - readers.keys()
            for run in (run for run in self._runs.as_last_seen() if run.name in begun) if begun else ():
                reader = readers[run.name] = threading.Thread(
                    target=self._follow, args=(run, tail), daemon=True
                )
                reader.start()
                # Finished runs are read one at a time, so there is about one connection for each system.
                if run.is_finished:
                    interruptible.join(reader)
            if self._closed_pipe:
                raise self._closed_pipe
        for reader in readers.values():
            interruptible.join(reader)
        return all(run.resource["status"]["phase"] == RunPhase.SUCCEEDED for run in self._runs.as_last_seen())

    def _follow(self, run: Run, tail: int | None) -> None:
        try:
            self._print(run, True, tail)
        except BrokenPipeError as error:
            self._closed_pipe = error

    def _print(self, run: Run, follow: bool, tail: int | None) -> None:
        try:
            with closing(run.events(self._workers, follow, tail)) as events:
                for event in events:
                    with self._writing:
                        if isinstance(event, Gap):
                            terminal.warn(f"{run.name}: {event.message}")
                        for line in event if isinstance(event, list) else ():
                            stream = sys.stderr if line.is_error else sys.stdout
                            label = run.name if line.worker is None else f"{run.name} {line.worker}"
                            stream.write(f"[{label}] {program_output(line.text, stream)}\n")
                        sys.stdout.flush()
        except (ClusterError, InvalidSpec) as error:
            terminal.warn(f"{run.name}: {error}")
