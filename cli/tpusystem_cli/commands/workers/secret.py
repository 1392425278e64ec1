"""`tpusystem secret`."""

import getpass
import re
import sys
from typing import Annotated

import typer

from tpusystem.client.systems import secrets
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, SystemName

app = typer.Typer(
    help="""Manage the secrets that all users of a system share.

    A run gets one as an environment variable if you submit it with --secret KEY.

    Examples:
        # Store a token, and use it in a run.
        tpusystem secret set demo HF_TOKEN
        tpusystem run demo --secret HF_TOKEN -- python train.py
    """
)

Key = Annotated[str, typer.Argument(metavar="KEY", help="The variable's name, such as HF_TOKEN.")]


@app.command("set")
def set_value(name: SystemName, key: Key, cluster: ClusterOptions) -> None:
    """Store a secret for all users of a system.

    It asks for the value, or reads it from standard input.

    Examples:
        # Type the value at a hidden prompt.
        tpusystem secret set demo HF_TOKEN
    """
    secrets.check({key: None})
    stored = cluster.connect().secrets(name)
    stored.set(key, getpass.getpass(f"{key}: ") if sys.stdin.isatty() else _piped_value())
    terminal.say(
        f"Stored {key} for all users of {name}. To use it: kubectl tpu run {name} --secret {key} -- COMMAND"
    )


@app.command("list")
def list_keys(name: SystemName, output: Output = None, *, cluster: ClusterOptions) -> None:
    """List the names of a system's secrets. Values are never shown.

    Examples:
        # List the secrets of the system demo.
        tpusystem secret list demo
    """
    keys = cluster.connect().secrets(name).list()
    if output:
        emit(keys, output)
    elif keys:
        terminal.say("\n".join(keys))
    else:
        terminal.note(f"TPUSystem {name} has no secrets.")


@app.command()
def delete(name: SystemName, key: Key, cluster: ClusterOptions) -> None:
    """Delete a secret. A run that has already received it keeps it.

    Examples:
        # Delete a token.
        tpusystem secret delete demo HF_TOKEN
    """
    cluster.connect().secrets(name).delete(key)
    terminal.say(f"Deleted {key}.")


def _piped_value() -> str:
    """`echo` and editors add a line ending, which is no part of a token."""
    try:
        return re.sub(r"[\r\n]+\Z", "", sys.stdin.buffer.read(2 * secrets.LONGEST_VALUE).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidSpec("The value is not UTF-8 text. Save it as that, or encode it in base64.") from None
