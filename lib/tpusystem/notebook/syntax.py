"""Translates a cell's `!`, `%` and `?` into Python, as IPython does."""

import re

from IPython.core.inputtransformer2 import TransformerManager, leading_empty_lines

from tpusystem.client.session.session import Session


def run_cell(session: Session, cell: str, number: int | None) -> None:
    if cell.strip():
        # IPython drops leading empty lines, and a traceback would then name the wrong line.
        lines = cell.splitlines(keepends=True)
        empty = len(lines) - len(leading_empty_lines(lines))
        session.run_cell("\n" * empty + TransformerManager().transform_cell(cell), number)


def last_word(text: str) -> str:
    return re.split(r"\W", text[-1000:])[-1]
