"""Prints the output of the demo's own program without Gloo's greetings. `run` and `logs` hide nothing."""

from dataclasses import replace
from functools import cached_property

from tpusystem.client.logs.log_lines import OutputLine
from tpusystem.model.gloo import GreetingFilter
from tpusystem_cli.follow.run_output import RunOutput


class DemoOutput(RunOutput):
    @cached_property
    def _filter(self) -> GreetingFilter:
        return GreetingFilter()

    def _print(self, lines: list[OutputLine]) -> None:
        # Gloo writes to standard output, and the greetings of several devices get mixed over several lines.
        kept = [
            replace(line, text=text)
            for line in lines
            for text in ([line.text] if line.is_error else self._filter.feed(f"{line.text}\n").splitlines())
        ]
        if kept:
            super()._print(kept)
