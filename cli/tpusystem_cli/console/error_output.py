"""With `-o json` or `-o yaml`, a command that fails prints its error as data too."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from tpusystem_cli.console.formats import Format, emit


class ReportedError(typer.Exit):
    """Ends a command that has already written its error to standard error."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(1)
        self.reason = reason
        self.message = message


@contextmanager
def errors_as_data(args: Sequence[str]) -> Iterator[None]:
    """Prints what is raised in the format that `args` ask for, and lets it go on to end the program."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if (described := _describe(error)) and (output := _requested_format(args)):
            emit({"error": {"reason": described[0], "message": described[1]}}, output)
        raise


def _describe(error: BaseException) -> tuple[str, str] | None:
    if isinstance(error, ReportedError):
        return error.reason, error.message
    if isinstance(error, typer.Exit | BrokenPipeError):
        return None
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted", "The command was interrupted."
    # Typer's usage errors have no public base class that all of its releases share.
    if format_message := getattr(error, "format_message", None):
        return "Usage", format_message()
    return type(error).__name__, str(error)


def _requested_format(args: Sequence[str]) -> Format | None:
    """Typer gives no option's value for a command line that it refuses, so -o is parsed separately."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-o", "--output", type=str.lower)
    parser.add_argument("-A", "-d", action="store_true")  # They may be joined with it, as in `-Ao json`.
    try:
        return Format(parser.parse_known_args(args)[0].output)
    except (argparse.ArgumentError, ValueError):
        return None
