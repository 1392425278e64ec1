"""One namespace's runs by name, and which of them wait for which."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tpusystem.api.run import TPURun


@dataclass
class RunIndex:
    by_name: dict[str, TPURun] = field(default_factory=dict)
    followers: dict[str, dict[str, TPURun]] = field(default_factory=dict)
    """By a run's name: the unfinished runs that come after it, by their UIDs."""
    _by_uid: dict[str, TPURun] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not self._by_uid

    def put(self, run: TPURun) -> list[TPURun]:
        """Returns the other runs that the change concerns."""
        name, uid = run.metadata.name, run.metadata.uid
        old = self._by_uid.get(uid)
        if old:
            self._unlink(old)
        self.by_name[name] = self._by_uid[uid] = run
        for earlier in _predecessors_of(run):
            self.followers.setdefault(earlier, {})[uid] = run
        return [] if old and _outline(old) == _outline(run) else list(self._related_to(run))

    def remove(self, run: TPURun) -> list[TPURun]:
        """Returns the other runs that this concerns."""
        self._unlink(self._by_uid.pop(run.metadata.uid))
        return list(self._related_to(run))

    def is_needed(self, run: TPURun) -> bool:
        """Whether an unfinished run comes after it."""
        return run.metadata.name in self.followers

    def _unlink(self, run: TPURun) -> None:
        # After a gap in the watch, a new run can arrive before the end of the last one of its name.
        if self.by_name.get(run.metadata.name) is run:
            del self.by_name[run.metadata.name]
        for earlier in _predecessors_of(run):
            del self.followers[earlier][run.metadata.uid]
            if not self.followers[earlier]:
                del self.followers[earlier]

    def _related_to(self, run: TPURun) -> Iterator[TPURun]:
        yield from self.followers.get(run.metadata.name, {}).values()
        yield from filter(None, map(self.by_name.get, _named_by(run)))


def _predecessors_of(run: TPURun) -> set[str]:
    return set() if run.status.finished else _named_by(run)


def _named_by(run: TPURun) -> set[str]:
    return {*(run.spec.after or ()), *(one.run.name for one in run.status.after or () if one.run)}


def _outline(run: TPURun) -> object:
    status = run.status
    return status.finished, status.resumed_by, status.resumes, run.metadata.deletion_timestamp
