"""Turns the arguments of `Client.run`, `sweep` and `session` into a run's fields and its code."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tpusystem.client.runs.command_string import split_command
from tpusystem.client.runs.submission import DEFAULT_TTL_SECONDS
from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.client.upload.packing import CodeTree
from tpusystem.client.upload.source import git_source_of


def run_fields(
    env: Mapping[str, str] | None, directory: str | os.PathLike[str] | None, spec: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "source": None if directory is None else git_source_of(directory),
        "env": [{"name": key, "value": value} for key, value in env.items()] if env else None,
        "ttl_seconds_after_finished": DEFAULT_TTL_SECONDS,
        **spec,
        **{
            name: split_command(spec[name])
            for name in ("command", "setup")
            if isinstance(spec.get(name), str)
        },
        **({"after": [spec["after"]]} if isinstance(spec.get("after"), str) else {}),
        **({"serve": {"port": spec["serve"]}} if isinstance(spec.get("serve"), int) else {}),
    }


def code_to_send(
    directory: str | os.PathLike[str] | None, include: Iterable[str], exclude: Iterable[str]
) -> tuple[CodeTree, dict[str, str]]:
    """Also returns the annotations that record the choice for a rerun, unless no code was given at all."""
    choice = FileChoice.given(include, exclude, only_included=directory is None)
    return choice.scan(directory or "."), choice.annotations() if directory or choice.include else {}
