"""Where a data iterator stands. A checkpoint has every host's position, since any host may be lost."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_METHODS = (("get_state", "set_state"), ("state_dict", "load_state_dict"))
# Grain's ElasticIterator keeps only this.
_GLOBAL = "global_next_index"
LONGEST_POSITION = 64 << 10


class DataPosition:
    def __init__(self, data: Any) -> None:
        names = next((pair for pair in _METHODS if all(hasattr(data, name) for name in pair)), None)
        if names is None:
            raise TypeError(
                f"The data, a {type(data).__name__}, cannot say where it stands. Pass an iterator with "
                "get_state and set_state, such as iter() of a Grain dataset, or with state_dict and "
                "load_state_dict."
            )
        self._get, self._set = (getattr(data, name) for name in names)

    def read(self) -> str:
        """A Python literal. Unlike JSON it keeps tuples and bytes, and unlike a pickle it runs nothing."""
        text = repr(_plain(self._get()))
        if len(text) > LONGEST_POSITION:
            raise ValueError(
                f"The data's position takes {len(text):,} characters, and may take {LONGEST_POSITION:,}. "
                "Keep an index and a seed in it, and not the data itself."
            )
        return text

    def go_to(self, positions: Sequence[str], host: int, hosts: int) -> None:
        if len(positions) != hosts:
            first = ast.literal_eval(positions[0])
            if len(set(positions)) > 1 or not (isinstance(first, dict) and first.keys() == {_GLOBAL}):
                raise ValueError(
                    f"The checkpoint has the data's position for {len(positions)} hosts, and there are "
                    f"{hosts} now, so examples would be skipped or repeated. Use Grain's ElasticIterator, "
                    f"or another whose state is only {{{_GLOBAL!r}: N}}, or draw each batch by its step."
                )
        self._set(ast.literal_eval(positions[host if len(positions) == hosts else 0]))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if (
        value is None
        or type(value) in (bool, int, str, bytes)
        or (type(value) is float and np.isfinite(value))
    ):
        return value
    raise TypeError(
        f"The data's position holds {value!r:.60}, which cannot be saved. It may hold dictionaries, lists, "
        "tuples, text, bytes and finite numbers."
    )
