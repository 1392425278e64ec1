"""Turns pydantic's findings into sentences that name the field."""

from pydantic import ValidationError

_SHOWN = 5


def describe(error: ValidationError, under: str = "") -> str:
    sentences = []
    for finding in error.errors()[:_SHOWN]:
        path = under + "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in finding["loc"]
        )
        path = path.lstrip(".")
        if finding["type"] == "missing":
            sentences.append(f"{path} is required.")
        elif finding["type"] == "extra_forbidden":
            sentences.append(f"{path} is not a known field. Check its spelling and indentation.")
        elif finding["type"] == "string_type":
            sentences.append(f"{path} must be text. Put {finding['input']!r:.60} in quotes.")
        elif finding["type"] == "model_type":
            sentences.append(f"{path} must be a mapping, not {finding['input']!r:.60}.")
        else:
            sentences.append(f"{path}: {finding['msg']}, not {finding['input']!r:.60}.")
    return " ".join(sentences)
