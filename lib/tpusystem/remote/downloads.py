"""The pod's side of a download, which may add workers' files to those that came from others."""

import filecmp
from collections import defaultdict
from functools import partial
from pathlib import Path, PurePosixPath

from tpusystem.model import run_folders
from tpusystem.model.errors import listed
from tpusystem.remote import attempts, mirrored, receipts
from tpusystem.remote.frames import Refusal, Stream
from tpusystem.remote.places import Place
from tpusystem.remote.requests import Action, Request
from tpusystem.remote.run_files import FileSource, RunFiles, real
from tpusystem.remote.sender import Sender, WorkerFiles

_MOST_NAMED = 100


class Download:
    def __init__(self, stream: Stream, request: Request, work: Path) -> None:
        self._stream = stream
        self._request = request
        self._work = work
        self._place = Place(work, request)
        self._files = self._place.run_files
        self._found: list[tuple[RunFiles, FileSource]] = []
        present: dict[str, str] = {}
        if request.action is Action.DOWNLOAD:
            self._found += ((self._files, source) for source in self._place.sources(request.path))
            stream.send_message(accepted=True)
        else:
            stream.send_message(accepted=True)
            others: dict[str, list[str]] = {}
            if request.action is Action.GATHER:
                others = self._find_others()
            else:
                self._find_own()
            # A client that wants none of these files hangs up.
            stream.send_message(has_files=bool(self._found), is_lost=self._is_lost(), **others)
            while batch := stream.receive_message():
                present |= batch["present"]
        parts = [
            WorkerFiles(
                files.folders[0].worker if files.folders else request.worker,
                one,
                partial(self._linked, files),
            )
            for files, one in self._found
        ]
        self._sender = Sender(parts, present)

    def send(self) -> None:
        self._sender.send(self._stream, lambda text: self._stream.send_message(warning=text))
        self._warn_of_earlier_attempts()
        for files, source in self._found:
            if gaps := files.gaps(source):
                raise Refusal(gaps)
        differing = self._sender.differing
        most = max(_MOST_NAMED // max(len(differing), 1), 1)
        self._stream.send_message(
            done=True,
            versions={worker: names[:most] for worker, names in differing.items()},
            is_all_output=all(files.is_output(source.path) for files, source in self._found),
            wants_a_receipt=self._request.action is not Action.GATHER,
        )

    def note_receipt(self) -> None:
        """Records that the client has the files, and tells it how much is still unfetched."""
        folder, unfetched = self._place.own_folder, 0
        try:
            if folder and folder.held.exists():
                receipts.note(folder, self._sender.delivered)
                (news := self._work / run_folders.FETCHED_FROM).mkdir(exist_ok=True)
                (news / folder.path.name).touch()
                held = receipts.held_files(self._work, folder)
                unfetched = receipts.size_of(receipts.unfetched(folder, held.items()))
        except OSError as error:
            self._stream.send_message(
                unfetched=1, warning=f"The pod could not note the download: {error.strerror}."
            )
            return
        self._place.leave()
        self._stream.send_message(unfetched=unfetched)

    def _find_own(self) -> None:
        path, files = self._request.path, self._files
        is_the_runs = not PurePosixPath(path).is_absolute() or path in files.written.download
        for source in files.find_all(path):
            # With storage, the output folder has come from the first worker.
            is_wanted = not self._request.runs_folder if files.is_output(source.path) else is_the_runs
            if is_wanted:
                self._found.append((files, source))

    def _find_others(self) -> dict[str, list[str]]:
        """Returns the workers that have to be asked themselves."""
        path, incomplete, elsewhere = self._request.path, [], []
        for other in mirrored.of_other_workers(self._work, self._files.folders[-1]):
            if not (other.records_its_progress and other.is_complete(path)):
                incomplete.append(other.folder.worker)
            elif other.is_only_on_its_pod(path):
                elsewhere.append(other.folder.worker)
            elif source := other.find(path):
                self._found.append((other.run_files, source))
        return {"incomplete": incomplete, "elsewhere": elsewhere}

    def _is_lost(self) -> bool:
        """Whether the worker's pod went before it had copied the path to the storage."""
        on_the_pod, *stored = self._files.folders
        return not on_the_pod.own.exists() and not all(
            mirrored.Mirrored(self._work, folder).is_complete(self._request.path) for folder in stored
        )

    def _linked(self, files: RunFiles, link: Path) -> Path | None:
        file = files.linked_file(link)
        if not (file and self._request.runs_folder and files.is_output(link)) or files.is_output(file):
            return file
        # Any worker may have made this link, so it is followed only if no worker has a different file there.
        tops = (top for folder in files.folders if file.is_relative_to(top := real(folder.kept)))
        if (kept := next(tops, None)) is None:
            return None
        name = file.relative_to(kept)
        for other in mirrored.of_other_workers(self._work, files.folders[-1]):
            theirs = other.folder.kept / name
            if not other.is_complete(str(theirs)):
                return None
            if theirs.exists() and not filecmp.cmp(file, theirs, shallow=False):
                return None
        return file

    def _warn_of_earlier_attempts(self) -> None:
        latest, by_attempt = self._request.attempt, defaultdict(set)
        for files, source in self._found:
            for path, attempt in attempts.earlier_files(files.folders, source, latest):
                by_attempt[attempt].add(path)
        for attempt, paths in sorted(by_attempt.items()):
            verb, them = ("are", "them") if len(paths) > 1 else ("is", "it")
            self._stream.send_message(
                warning=f"{listed(sorted(paths))} {verb} from attempt {attempt} of {self._request.run}. "
                f"Attempt {latest}, the latest, did not write {them}."
            )
