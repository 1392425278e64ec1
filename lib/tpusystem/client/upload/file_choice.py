"""How a run's files were chosen from its folder. The run remembers that, so that new code is chosen alike."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass

from tpusystem.api.run import TPURun
from tpusystem.client.errors import Conflict
from tpusystem.client.upload.packing import CodeTree
from tpusystem.client.upload.tree import scan
from tpusystem.model import labels

# Kubernetes allows an object 256 KiB of annotations.
_LONGEST_RECORD = 64 << 10
_TOO_LONG = "too long"


@dataclass(frozen=True)
class FileChoice:
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    only_included: bool = False

    @classmethod
    def given(
        cls, include: Iterable[str], exclude: Iterable[str], only_included: bool = False
    ) -> "FileChoice":
        return cls(_patterns(include), _patterns(exclude), only_included)

    @classmethod
    def of(cls, run: TPURun) -> "FileChoice":
        if (record := run.metadata.annotations.get(labels.FILE_CHOICE)) is None:
            return cls()
        try:
            fields = json.loads(record)
            return cls.given(fields["include"], fields["exclude"], fields["noFiles"])
        except (ValueError, LookupError, TypeError):
            cause = "were too many to record" if record == _TOO_LONG else "cannot be read"
            raise Conflict(
                f"The patterns that chose the files of TPURun {run.metadata.name} {cause}. "
                "Submit the new code as a new run."
            ) from None

    def annotations(self) -> dict[str, str]:
        if self == FileChoice():
            return {}
        record = json.dumps({"include": self.include, "exclude": self.exclude, "noFiles": self.only_included})
        return {labels.FILE_CHOICE: record if len(record) <= _LONGEST_RECORD else _TOO_LONG}

    def scan(self, directory: str | os.PathLike[str]) -> CodeTree:
        return scan(directory, self.include, only_included=self.only_included, exclude=self.exclude)


@dataclass(frozen=True)
class NewCode:
    """What a rerun sends in place of the code that its run had."""

    directory: str | os.PathLike[str]
    added: FileChoice

    def choice_after(self, run: TPURun) -> FileChoice:
        """Including a pattern that the run excluded cancels the exclusion, and the other way round."""
        first = FileChoice.of(run)
        include = [pattern for pattern in first.include if pattern not in self.added.exclude]
        exclude = [pattern for pattern in first.exclude if pattern not in self.added.include]
        choice = FileChoice.given(
            [*include, *self.added.include], [*exclude, *self.added.exclude], first.only_included
        )
        if choice.only_included and not choice.include:
            raise Conflict(
                f"TPURun {run.metadata.name} was submitted with --no-files, so there is no new code to send. "
                "Name some with --include, or leave out --new-code."
            )
        return choice


def _patterns(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(map(os.fspath, given)))
