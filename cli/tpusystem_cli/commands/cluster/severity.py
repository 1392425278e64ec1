"""What one of `doctor`'s questions can come to."""

from enum import Enum


class Severity(str, Enum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


Answer = tuple[Severity, str]
