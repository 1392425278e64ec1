"""One host's part of a multi-tier checkpoint: the folder that Orbax wrote, and a note of ours about it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpusystem.model import wire
from tpusystem_agent.local_cache.removal import remove

_OURS = ".replicator"


@dataclass(frozen=True)
class Origin:
    job: str
    nodes: int
    session: int
    """Names one start of the program on all hosts. A later one has a higher number."""
    serves: tuple[int, ...]
    """The ranks that held the same shards then."""
    step: int = 0
    sizes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class StepCopy:
    folder: Path
    origin: Origin

    @property
    def key(self) -> tuple[int, int]:
        return self.origin.step, self.origin.session

    def is_intact(self) -> bool:
        return _sizes_in(self.folder) == self.origin.sizes


class LocalSteps:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._notes = folder / _OURS
        self._notes.mkdir(exist_ok=True)
        self._session = self._notes / "session.json"
        self.restored = self._notes / "restored"
        """Orbax puts a link to it in the place of the step's folder."""

    def begin_session(self, origin: Origin) -> None:
        _write(self._session, origin)

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.iterdir() if path.name.isdecimal())

    def is_saving(self) -> bool:
        return any(self.folder.glob("*.orbax-checkpoint-tmp*"))

    def copy_of(self, step: int) -> StepCopy | None:
        """A step without a note is of the latest session, and gets one now."""
        folder, note = self.folder / str(step), self._notes / f"{step}.json"
        if not note.exists() and (session := _read(self._session)):
            _write(note, replace(session, step=step, sizes=_sizes_in(folder)))
        return StepCopy(folder, origin) if (origin := _read(note)) else None

    def note_restored(self, origin: Origin) -> None:
        _write(self._notes / f"{origin.step}.json", origin)

    def remove(self, step: int) -> None:
        if (folder := self.folder / str(step)).is_symlink():
            remove(self.restored)
        remove(folder)
        remove(self._notes / f"{step}.json")

    def keep_only(self, step: int | None) -> None:
        """Moves that step to `restored`."""
        for other in set(self.steps()) - {step}:
            self.remove(other)
        for path in (*self.folder.glob("*.orbax-checkpoint-tmp*"), *self._notes.glob("[0-9]*.json")):
            remove(path)
        if (folder := self.folder / str(step)).is_symlink():
            folder.unlink()
            return
        remove(self.restored)
        if step is not None:
            folder.rename(self.restored)


class Backups:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def copies(self) -> Iterator[StepCopy]:
        for note in self._folder.glob("*.json"):
            if origin := _read(note):
                yield StepCopy(note.with_suffix(""), origin)

    def add(self, copy: StepCopy) -> None:
        """The note comes last, so one that was cut short has none."""
        folder = self._folder / "{}-{}".format(*copy.key)
        if not (note := folder.with_suffix(".json")).exists():
            copy_files(copy, folder)
            _write(note, copy.origin)

    def remove_before(self, step: int) -> None:
        for path in sorted(self._folder.glob("[0-9]*-*"), key=Path.is_dir):
            with suppress(ValueError):
                if int(path.name.partition("-")[0]) < step:
                    remove(path)


def copy_files(copy: StepCopy, to: Path) -> None:
    """Unlike `shutil.copytree` it sets no modes or times, which a bucket may refuse."""
    for name in copy.origin.sizes:
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copy.folder / name, to / name)


def _sizes_in(folder: Path) -> dict[str, int]:
    """Orbax adds to its metadata after it has committed a step, so that counts only by its name."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): 0 if path.name == "_CHECKPOINT_METADATA" else path.stat().st_size
        for path in files
    }


def _read(note: Path) -> Origin | None:
    with suppress(FileNotFoundError, TypeError, ValueError):
        return wire.decode(Origin, json.loads(note.read_bytes()))
    return None


def _write(note: Path, origin: Origin) -> None:
    (draft := note.with_suffix(".new")).write_bytes(wire.encode(origin))
    draft.replace(note)
