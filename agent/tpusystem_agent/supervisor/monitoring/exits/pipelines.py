"""Reads the last pipeline of a `sh -c` command. Nothing follows that, so nothing handles a failure there."""

import re
import shlex
from collections.abc import Sequence

from tpusystem_agent.failures import scripts

_REDIRECTION = re.compile(r"\d*[<>]&[\d-]|&(?=>)")
_PREFIX = re.compile(r"[A-Za-z_]\w*=.*|exec|nohup|time|env", re.DOTALL)
_OPERATORS = "();|&\n"


def last_pipeline(command: Sequence[str]) -> list[list[str]]:
    """The words of each command whose exit code the shell drops: all but the last. Empty if unsure."""
    text = scripts.shell_text(command)
    if not text or "<<" in text:
        return []
    text = _REDIRECTION.sub("", text.replace("\\\n", "")).strip().removesuffix(";")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    pipeline: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.startswith("#"):
                return []
            if word.rstrip("\n") in ("|", "|&"):
                pipeline.append([])
            elif word and not word.strip(_OPERATORS):
                pipeline = [[]]
            elif pipeline[-1] or not _PREFIX.fullmatch(word):
                pipeline[-1].append(word)
    except ValueError:
        return []
    return list(filter(None, pipeline[:-1]))
