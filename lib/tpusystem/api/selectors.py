"""Kubernetes' label selectors: as they are stored, as people type them, and what they match."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Annotated

from pydantic import Field

from tpusystem.api.common import Model
from tpusystem.model.errors import InvalidSpec, quoted

MOST_TERMS = 32

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")
_TERM = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[^\s!=()]+)"
    r"(\s*(?P<sign>==?|!=)\s*(?P<value>\S*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]+)\))?"
)
_LONGEST_TEXT = 8192

_Value = Annotated[str, Field(max_length=63)]


class SelectorOperator(str, Enum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"


class Requirement(Model):
    key: str = Field(max_length=317)
    """The label's name."""
    operator: SelectorOperator
    """How the label is compared."""
    values: tuple[_Value, ...] | None = Field(default=None, max_length=256)
    """The values for `In` and `NotIn`."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        is_there = labels.get(self.key) in self.values if self.values else self.key in labels
        return is_there == (self.operator in (SelectorOperator.IN, SelectorOperator.EXISTS))

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator is SelectorOperator.EXISTS else f"!{self.key}"
        if self.operator is SelectorOperator.NOT_IN and len(self.values) == 1:
            return f"{self.key}!={self.values[0]}"
        return f"{self.key} {self.operator.value.lower()} ({','.join(self.values)})"


class Selector(Model):
    match_labels: dict[str, _Value] | None = Field(default=None, max_length=MOST_TERMS)
    """Labels that must have these values."""
    match_expressions: tuple[Requirement, ...] | None = Field(default=None, max_length=MOST_TERMS)
    """Further conditions, all of which must hold."""

    @classmethod
    def parse(cls, text: str) -> "Selector":
        """Reads what kubectl's `-l` takes. Raises `InvalidSpec`."""
        terms = _COMMA_OUTSIDE_BRACKETS.split(text) if len(text) <= _LONGEST_TEXT else []
        if not 0 < len(terms) <= MOST_TERMS:
            raise InvalidSpec(f"A selector may have {MOST_TERMS} terms and {_LONGEST_TEXT:,} characters.")
        equal: dict[str, str] = {}
        others = []
        for term in terms:
            one = _requirement(term.strip(), text)
            if (
                one.operator is SelectorOperator.IN
                and one.values
                and not one.values[1:]
                and one.key not in equal
            ):
                equal[one.key] = one.values[0]
            else:
                others.append(one)
        return cls(match_labels=equal or None, match_expressions=tuple(others) or None)

    def check(self) -> None:
        """Raises `InvalidSpec`."""
        check_labels(self.match_labels or {})
        for one in self.match_expressions or ():
            for value in one.values or ("",):
                check_labels({one.key: value})
            if bool(one.values) != (one.operator in (SelectorOperator.IN, SelectorOperator.NOT_IN)):
                raise InvalidSpec(
                    f"The selector's term for {one.key} is malformed: In and NotIn need values, "
                    "and Exists and DoesNotExist take none."
                )

    def matches(self, labels: Mapping[str, str]) -> bool:
        equal = (self.match_labels or {}).items() <= labels.items()
        return equal and all(one.matches(labels) for one in self.match_expressions or ())

    def __str__(self) -> str:
        """Writes it in the syntax of kubectl's `-l`. A selector that matches everything is empty."""
        equal = (f"{key}={value}" for key, value in sorted((self.match_labels or {}).items()))
        return ",".join([*equal, *map(str, self.match_expressions or ())])


def check_labels(labels: Mapping[str, str]) -> None:
    for key, value in labels.items():
        for word, pattern, kind in ((key, _KEY, "name"), (value, _VALUE, "value")):
            if not (isinstance(word, str) and pattern.fullmatch(word)):
                raise InvalidSpec(
                    f"{quoted(word)} cannot be a label's {kind}. Use up to 63 letters, digits, `-`, `_` "
                    "and `.`, starting and ending with a letter or digit."
                )


def _requirement(term: str, whole: str) -> Requirement:
    match = _TERM.fullmatch(term)
    if not match or (match["absent"] and (match["sign"] or match["word"])):
        raise InvalidSpec(
            f"{quoted(whole)} is not a selector. Write terms such as team=a, size!=small or "
            "'zone in (a,b)', with commas between them."
        )
    if match["sign"]:
        operator, values = (
            SelectorOperator.NOT_IN if match["sign"] == "!=" else SelectorOperator.IN,
            [match["value"]],
        )
    elif match["word"]:
        operator = SelectorOperator.IN if match["word"] == "in" else SelectorOperator.NOT_IN
        values = [value.strip() for value in match["values"].split(",")]
    else:
        operator, values = SelectorOperator.DOES_NOT_EXIST if match["absent"] else SelectorOperator.EXISTS, []
    for value in values or ("",):
        check_labels({match["key"]: value})
    if values[256:]:
        raise InvalidSpec(f"A selector may list 256 values for {match['key']}, and this has {len(values):,}.")
    return Requirement(key=match["key"], operator=operator, values=tuple(values) or None)
