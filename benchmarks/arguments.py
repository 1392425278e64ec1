"""What the command lines of the benchmarks and the soak have in common."""

import argparse
import signal


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def new_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument(
        "-o", "--output", choices=["text", "json"], default="text", help="with json, text goes to stderr"
    )
    return parser


def interrupt_on_sigterm() -> None:
    """A sandbox outlives the process that started it, so SIGTERM has to clean up as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
