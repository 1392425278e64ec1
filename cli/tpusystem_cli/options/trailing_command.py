"""For commands that end in a command of the user's."""

from typing import Any

from tpusystem_cli.help.commands import Command

COMMAND = "tpusystem.command"
"""The key under which the context's `meta` holds the words after `--`."""


class TrailingCommand(Command):
    """Keeps what follows `--` apart. With --rm, only that tells a system's name from the command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            cut = args.index("--")
            args, ctx.meta[COMMAND] = args[:cut], args[cut + 1 :]
        return super().parse_args(ctx, args)
