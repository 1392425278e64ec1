"""Sends an upload's large files to storage, and packs the rest."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress

from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import PodIsGone, Unreachable
from tpusystem.client.kube.rights import require_exec
from tpusystem.client.kube.server import Server
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.storage_places import StoragePlace, places_of
from tpusystem.client.upload.large_files import LargeFiles
from tpusystem.client.upload.limits import too_large
from tpusystem.client.upload.packing import CodeTree, packed
from tpusystem.model import archive, large_files
from tpusystem.model.errors import listed
from tpusystem.model.sizes import byte_size
from tpusystem.remote.frames import CHUNK_BYTES, FrameKind
from tpusystem.remote.transfer import Progress

Bar = Callable[[str], AbstractContextManager[Progress]]
"""Is given a sentence about a long step, and shows that step's progress during the block."""

_MOST_CUTS_IN_A_ROW = 5
_LONGEST_BLOCK_SECONDS = 600
_NAMED = 3


def no_bar(_: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda *_: None)


def pack_with_storage(
    server: Server, namespace: str, tree: CodeTree, systems: Sequence[TPUSystem], bar: Bar
) -> archive.Archive | None:
    places = places_of(server, namespace, systems)
    if isinstance(places, str):
        raise too_large(tree.root, tree.sizes, archive.MAX_BYTES, places)
    require_exec(server, namespace, f"An upload of more than {archive.MAX_BYTES >> 20} MiB")
    with bar("") as progress:
        large = LargeFiles(tree, progress)
    for place in places:
        _Sender(large, bar).send_to(place, server, namespace)
    listing = archive.File(large_files.LIST, large_files.list_of(large.files))
    return packed(tree.without({one.path for one in large.files}), [listing])


class _Sender:
    def __init__(self, large: LargeFiles, bar: Bar) -> None:
        self._large = large
        self._bar = bar
        self._cuts = 0

    def send_to(self, place: StoragePlace, server: Server, namespace: str) -> None:
        while True:
            try:
                with place.open(server, namespace) as channel:
                    return self._send_missing(channel)
            except (PodIsGone, Unreachable) as error:
                self._cuts += 1
                if self._cuts == _MOST_CUTS_IN_A_ROW:
                    raise Unreachable(f"{error} The same command goes on where the upload stopped.") from None
                time.sleep(self._cuts)

    def _send_missing(self, channel: Channel) -> None:
        blocks = self._large.blocks
        channel.send_message(blocks=list(blocks))
        if not (missing := channel.receive_message()["missing"]):
            return
        total, paths = sum(blocks[one].size for one in missing), {blocks[one].path for one in missing}
        files = sorted((one for one in self._large.files if one.path in paths), key=lambda one: -one.size)
        sentence = (
            f"Sending {byte_size(total)} to storage, for {listed((one.path for one in files), limit=_NAMED)}."
        )
        channel.close_when_silent(_LONGEST_BLOCK_SECONDS)
        with ThreadPoolExecutor(1) as thread, self._bar(sentence) as progress:
            # A refusal, as for a full disk, must not wait for the rest to be sent.
            answers = thread.submit(self._await_receipts, channel, len(missing))
            answers.add_done_callback(lambda _: channel.close())
            try:
                with suppress(EOFError):
                    self._send(channel, missing, lambda done: progress(done, total))
                answers.result()
            finally:
                channel.close()

    def _send(self, channel: Channel, digests: Sequence[str], progress: Callable[[int], None]) -> None:
        done = 0
        for digest in digests:
            data = self._large.content_of(digest)
            for at in range(0, len(data), CHUNK_BYTES):
                channel.send(FrameKind.DATA, part := data[at : at + CHUNK_BYTES])
                progress(done := done + len(part))
            channel.send(FrameKind.END)

    def _await_receipts(self, channel: Channel, count: int) -> None:
        for _ in range(count):
            channel.receive_message()
            self._cuts = 0
