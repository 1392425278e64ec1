"""Turns the command line of `run` into a run or a sweep, and submits it."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import PureWindowsPath
from typing import Any

from tpusystem import platforms
from tpusystem.api.selectors import Selector
from tpusystem.client.client import Client
from tpusystem.client.kube.kinds import CLAIMS
from tpusystem.client.kube.rights import require_exec
from tpusystem.client.runs.destination import Destination, find_destination
from tpusystem.client.runs.run import Run
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.sweeps.sweep_values import cross, parse_sweeps
from tpusystem.client.systems.status import advice_if_failed, advice_if_shut_down
from tpusystem.client.upload.packing import CodeTree
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem_cli.console import terminal
from tpusystem_cli.console.interrupts import interrupting_on_termination
from tpusystem_cli.console.progress import progress, upload_progress
from tpusystem_cli.options.common import label_pairs
from tpusystem_cli.options.run import RunOptions
from tpusystem_cli.options.workers import select_workers


class RunRequest:
    def __init__(self, system_name: str | None, command: list[str], options: RunOptions) -> None:
        """Does all that needs no cluster, so that a wrong command line is refused before any request."""
        options.check_combination(system_name)
        self._system_name = system_name
        self._options = options
        self._selector = None if options.queue.on is None else Selector.parse(options.queue.on)
        self._labels = label_pairs(options.queue.label)
        self._sweep_values = parse_sweeps(options.sweeps.sweep or ())
        self._count = len(cross(self._sweep_values)) if self._sweep_values else 1
        self._system_fields = options.own_system.system_fields()
        self._fields = {"command": command} | options.spec_fields()
        choice = options.code.file_choice()
        self.code, self._annotations = choice.scan("."), choice.annotations()
        if platforms.WINDOWS:
            _warn_of_backslashes(command, self.code)

    def submit(self, client: Client) -> Run | RunSet:
        options, debugging = self._options, self._options.debugging
        client.runs.upload_bar = upload_progress
        if debugging.stdin or debugging.download:
            require_exec(client.server, client.namespace, "-i" if debugging.stdin else "--download")
        if options.own_system.rm and options.detach:
            _require_a_place_for_outputs(client, self._system_fields)
        with interrupting_on_termination():
            if options.own_system.rm:
                return self._start_on_own_system(client)
            destination = self._checked_destination(client)
            if self._sweep_values:
                return self._start_sweep(client, destination)
            return client.runs.start(
                destination, self._fields, self.code, options.run_name, self._labels, self._annotations
            )

    def _start_on_own_system(self, client: Client) -> Run:
        options = self._options
        select_workers(options.workers, self._system_fields)
        return client.runs.start_on_own_system(
            self._system_fields,
            self._fields,
            self.code,
            options.run_name,
            self._system_name,
            options.own_system.system.labels(),
            not options.detach,
            self._labels,
            self._annotations,
        )

    def _start_sweep(self, client: Client, destination: Destination) -> RunSet:
        # A terminal can show only one live line, and an upload may need it.
        with nullcontext(terminal.note) if self.code.is_large else progress() as show:
            show(f"Submitting {terminal.count(self._count, 'run')}.")
            return client.sweeps.start(
                destination,
                self._fields,
                self.code,
                self._sweep_values,
                self._options.run_name,
                self._labels,
                self._options.sweeps.max_parallel,
                show,
                self._annotations,
            )

    def _checked_destination(self, client: Client) -> Destination:
        """Each of its systems has the workers that --workers names."""
        name = self._system_name
        destination = _named(client, name) if name else find_destination(client.systems, self._selector or {})
        for system in destination.systems:
            select_workers(self._options.workers, system["spec"])
        if self._options.detach:
            advice = [advice_if_shut_down(one) or advice_if_failed(one) for one in destination.systems]
            if all(advice):
                terminal.warn(str(advice[0]))
        return destination


def _warn_of_backslashes(command: list[str], code: CodeTree) -> None:
    """PowerShell completes `train.py` to `.\\train.py`."""
    for word in command:
        if "\\" in word and (path := PureWindowsPath(word).as_posix()) in code.statuses:
            terminal.warn(f"The workers run Linux, so they will not find {word}. Write {path}.")


def _named(client: Client, name: str) -> Destination:
    """A run's name stands for its system."""
    if system := client.systems.find(name):
        return Destination([system])
    earlier = client.runs.find(name)
    return Destination([client.systems.get((earlier and earlier.system) or name)])


def _require_a_place_for_outputs(client: Client, system_fields: Mapping[str, Any]) -> None:
    """With `--rm --detach`, no client is there to fetch the outputs before the system is deleted."""
    if system_fields.get("runs_folder") or system_fields.get("discard_outputs"):
        return
    if not client.server.find(CLAIMS.path(client.namespace, RUNS_CLAIM)):
        raise InvalidSpec(
            f"With --rm and --detach the run's outputs would go with its system, because the namespace "
            f"{client.namespace} has no storage. Make it with `kubectl tpu storage create`, or add --discard."
        )
