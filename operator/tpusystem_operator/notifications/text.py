"""Makes users' text unable to mention, link or format, in whichever service shows it."""

import re

_LOOK_ALIKES = str.maketrans(
    {
        "<": "\u2039",
        ">": "\u203a",
        "[": "\uff3b",
        "]": "\uff3d",
        "&": "\uff06",
        "@": "\uff20",
        "#": "\uff03",
        "*": "\u2217",
        "~": "\u223c",
        "`": "'",
        "|": "\u2223",
        "\\": "\u2216",
    }
)
_INVISIBLE_BREAK = "\u200b"
# Services link anything like a domain's name or a scheme, and show :word: as a picture.
_JOINT = re.compile(r"(?<=\w)\.(?=[^\W\d])|:(?=[^\s\d])|(?<=\d)\.(?=\d+\.\d)")
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")


def plain(text: str, limit: int = 600) -> str:
    """One line."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text[: 4 * limit])
    line = " ".join(printable.split())
    line = line if len(line) <= limit else f"{line[:limit]}..."
    return _EMPHASIS.sub("\uff3f", _JOINT.sub(rf"\g<0>{_INVISIBLE_BREAK}", line.translate(_LOOK_ALIKES)))


def in_a_command(name: str) -> str:
    """For a Kubernetes name or label value. A shell drops the quotes, and they keep it from being a link."""
    return re.sub(r"\.|_+", r"'\g<0>'", name)
