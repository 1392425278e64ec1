"""Patterns that leave files out of an upload: those of `.tpuignore` and `--exclude`.

They also stand in for Git where it is not installed.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from tpusystem.model.errors import InvalidSpec, quoted

OUR_FILE = ".tpuignore"
GITS_FILE = ".gitignore"

# Git accepts these patterns, but they do not match what their author meant.
_MISTAKES = {
    r"(?<!\\)\\(\w|$)": "Separate folders with /",
    r"\s#": "Put a comment on a line of its own, and write \\# in a name",
    r"(^!?|/)\.\./": "A pattern can only name what is in its own folder",
    "[\udc80-\udcff]": "Write it in UTF-8",
}


def inside(folder: Path, path: str) -> str:
    """Works like `relative_to`, for a path that is known to be in the folder."""
    return path[len(str(folder)) :].replace(os.sep, "/").lstrip("/") or "."


@dataclass(frozen=True)
class Patterns:
    """The ignore files that apply to a folder, each with the folder that its patterns start from."""

    innermost_first: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def of_flags(cls, root: Path, exclude: Iterable[str]) -> "Patterns":
        # A shell may have completed a pattern to an absolute path.
        lines = [f"/{inside(root, one)}" if one.startswith(f"{root}{os.sep}") else one for one in exclude]
        # A flag is never a comment.
        return cls()._adding(root, _ours((re.sub("^#", r"\\#", line) for line in lines), "--exclude"))

    @classmethod
    def above(cls, root: Path, name: str) -> "Patterns":
        """Reads the ignore files of this name in the folders above `root`, up to the top of its checkout."""
        folders = [root, *root.parents]
        top = next((folder for folder in folders if (folder / ".git").exists()), None)
        if top is None:
            return cls()
        patterns = cls().reading(top, ".git/info/exclude") if name == GITS_FILE else cls()
        for folder in reversed(folders[1 : folders.index(top) + 1]):
            patterns = patterns.reading(folder, name)
        return patterns

    def reading(self, folder: Path, name: str) -> "Patterns":
        if not (folder / name).is_file():
            return self
        text = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape")
        if name != OUR_FILE:
            return self._adding(folder, _gits(text.split("\n")))
        if "\0" in text:
            raise not_utf8(folder / name)
        return self._adding(folder, _ours(text.split("\n"), str(folder / name)))

    def sparing(self, root: Path) -> "Patterns":
        """Drops the lines that exclude all of `root`, which are meant for uploads from a parent folder."""
        if not self.cover(str(root), is_folder=True):
            return self
        return Patterns(
            tuple(
                (
                    folder,
                    GitIgnoreSpec(
                        [p for p in spec.patterns if not p.match_file(f"{inside(folder, str(root))}/")]
                    ),
                )
                for folder, spec in self.innermost_first
            )
        )

    def cover(self, path: str, is_folder: bool) -> bool:
        for folder, patterns in self.innermost_first:
            relative = inside(folder, path) + ("/" if is_folder else "")
            if (verdict := patterns.check_file(relative).include) is not None:
                return verdict
        return False

    def _adding(self, folder: Path, patterns: GitIgnoreSpec) -> "Patterns":
        return Patterns(((folder, patterns), *self.innermost_first)) if patterns else self


def not_utf8(path: Path) -> InvalidSpec:
    return InvalidSpec(f"{path} is not UTF-8 text, so it would leave nothing out. Save it as UTF-8.")


def _gits(lines: Iterable[str]) -> GitIgnoreSpec:
    """Skips invalid lines, as Git does."""
    patterns = GitIgnoreSpec([])
    for line in lines:
        with suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line])
    return patterns


def _ours(lines: Iterable[str], source: str) -> GitIgnoreSpec:
    usable = []
    for line in map(str.lstrip, lines):
        if not line or line.startswith("#"):
            continue
        advice = next((words for mistake, words in _MISTAKES.items() if re.search(mistake, line)), None)
        # To Git, `./key.json` matches nothing.
        usable.append(re.sub(r"^(!?)(\./+)+", r"\1/", line))
        try:
            GitIgnoreSpec.from_lines(usable[-1:])
        except (ValueError, re.error):
            advice = advice or "It is no valid pattern"
        if advice:
            raise InvalidSpec(f"{source} has {quoted(line)}, which cannot be used. {advice}.")
    return GitIgnoreSpec.from_lines(usable)
