"""Rewrites the manifest fields in an error message as Python keywords or command-line flags."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from pydantic.alias_generators import to_camel, to_snake

from tpusystem.api.run import RunSpec
from tpusystem.api.system_spec import SystemSpec
from tpusystem.model.errors import InvalidSpec

_CAMEL_CASE = "|".join(
    to_camel(name) for model in (RunSpec, SystemSpec) for name in model.model_fields if "_" in name
)
# A path from `spec`, or a field that can be told from a plain word. What is in quotes is the user's own text.
_PATH = re.compile(rf"(?<![\w./'\"-])(?:spec\.|(?=(?:{_CAMEL_CASE})\b))(\w+)((?:\.\w+|\[[^\]\s]*\])*)")


class InvalidField(InvalidSpec):
    """Its message names the fields as the Python client's keywords do."""

    for_a_manifest = ""


def renamed(message: str, name_of: Callable[[str, str], str | None]) -> str:
    """`name_of` gets a field and the path within it. If it returns None, the text is left as it is."""
    return _PATH.sub(lambda path: name_of(path[1], path[2]) or path[0], message)


@contextmanager
def errors_naming_keywords(given: Collection[str]) -> Iterator[None]:
    """A keyword is in snake_case, unless it was `given` otherwise."""

    def keyword(field: str, within: str) -> str:
        if field in ("session", "sweep") and within:
            return to_snake(within.lstrip("."))
        return (field if field in given else to_snake(field)) + within

    try:
        yield
    except InvalidSpec as original:
        error = InvalidField(renamed(str(original), keyword))
        error.for_a_manifest = str(original)
        raise error from None
