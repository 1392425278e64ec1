"""One host's copies in its local folder. A copy is one file, named after its step and its session.

    8 bytes     the length of the header
    header      JSON: whose it is, and where each shard is
    shards      this host's own, each once
    4 bytes     the CRC-32 of all that

Orbax's local checkpoints cannot serve here: a host whose folder is full leaves the others at a barrier, their
peers' server has no authentication, and they do not restore onto fewer slices.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import time
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tpusystem.model import checkpoint_events
from tpusystem.model.sizes import byte_size
from tpusystem.program.checkpointing.announcing import announce, warn
from tpusystem.program.checkpointing.background import BackgroundWork
from tpusystem.program.checkpointing.peers import Bytes
from tpusystem.program.checkpointing.template import Kind, Snapshot, Template, bytes_of, region_of

_FORMAT = 1
_NAME = re.compile(r"(\d+)-(\d+)\.copy")
_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 4
_ALIGNMENT = 64


class CopyId(NamedTuple):
    step: int
    session: int
    """Names one `with` block on all hosts. A later block has a higher number."""


class Unusable(Exception):
    """Its text completes "The copy"."""


class MemoryTier:
    def __init__(self, root: Path, most_bytes: int | None, directory: str, template: Template) -> None:
        """`directory` is that of the lasting checkpoints, which no other run has."""
        self._root = root
        self._folder = root / f"tpusystem-{hashlib.sha256(os.fsencode(directory)).hexdigest()[:12]}"
        self._most_bytes = most_bytes
        self._owner = {"format": _FORMAT, "directory": directory, "structure": template.structure}
        self._template = template
        self._work = BackgroundWork()
        self._has_warned = False
        self.last_written: CopyId | None = None
        self.writing_seconds = 0.0
        """The CPU time of the last write."""

    @property
    def is_busy(self) -> bool:
        self._work.raise_if_failed()
        return self._work.is_busy

    def copies(self) -> list[CopyId]:
        names = (_NAME.fullmatch(path.name) for path in self._folder.glob("*"))
        return [CopyId(int(name[1]), int(name[2])) for name in names if name]

    def save(self, snapshot: Snapshot, session: int, positions: Sequence[str] | None) -> None:
        """Returns once the shards have left the devices."""
        announce(checkpoint_events.BEGAN, step=snapshot.step, place=checkpoint_events.MEMORY)
        shards = self._shards_of(snapshot)
        dtypes = [str(leaf.dtype) for leaf in snapshot.leaves]
        copy = CopyId(snapshot.step, session)
        header = self._owner | {"id": copy, "layout": self._template.layout, "positions": positions}
        header |= {"kinds": snapshot.kinds, "dtypes": dtypes}
        self._work.start(lambda: self._write(copy, header, shards))

    def wait(self) -> None:
        self._work.wait()

    def keep_only(self, copies: Collection[CopyId | None]) -> None:
        kept = {self._path_of(copy) for copy in copies if copy}
        for path in set(self._folder.glob("*")) - kept:
            with suppress(OSError):
                path.unlink()

    def read(self, copy: CopyId) -> Bytes:
        """Raises `Unusable`. The file is mapped, as a second copy might not fit into memory."""
        try:
            data: Bytes = np.memmap(self._path_of(copy), np.uint8, "r")
        except (OSError, ValueError) as error:
            raise Unusable(f"cannot be read ({error})") from error
        self.check(data, copy)
        return data

    def check(self, data: Bytes, copy: CopyId) -> None:
        """Raises `Unusable`."""
        checksum = int.from_bytes(data[-_CHECKSUM_BYTES:].tobytes(), "little")
        if (
            len(data) < _LENGTH_BYTES + _CHECKSUM_BYTES
            or zlib.crc32(data[:-_CHECKSUM_BYTES].data) != checksum
        ):
            raise Unusable("is damaged")
        header = header_of(data)
        if header["id"] != list(copy) or any(header.get(key) != value for key, value in self._owner.items()):
            raise Unusable("is of another run or another state")

    def snapshot_of(self, data: Bytes) -> Snapshot:
        """`data` has been checked, and has this host's layout."""
        header, offset, leaves = header_of(data), _aligned(_end_of_header(data)), []
        for slot, name in zip(self._template.slots, header["dtypes"], strict=True):
            dtype, shards = jnp.dtype(name), {}
            for region in slot.regions:
                shape = [end - start for start, end in region]
                size = int(np.prod(shape)) * dtype.itemsize
                shard = np.asarray(data[offset : offset + size]).view(dtype).reshape(shape)
                # A CPU device would go on using the file's memory.
                shards[region] = shard if slot.is_spread and not is_on_the_cpu() else shard.copy()
                offset = _aligned(offset + size)
            leaves.append(_array_of(slot, shards, dtype) if slot.is_spread else shards.popitem()[1])
        return Snapshot(header["id"][0], jax.block_until_ready(leaves), list(map(Kind, header["kinds"])))

    def _shards_of(self, snapshot: Snapshot) -> list[Any]:
        shards = []
        for slot, leaf in zip(self._template.slots, snapshot.leaves, strict=True):
            if not slot.is_spread:
                shards.append(leaf)
            elif slot.regions and leaf.is_fully_replicated:
                shards.append(leaf.addressable_data(0))
            else:
                own = {region_of(shard.index, slot.shape): shard.data for shard in leaf.addressable_shards}
                shards += [own[region] for region in slot.regions]
        if is_on_the_cpu():
            # Without a copy they would be the device's own memory, which the next step may reuse.
            return [np.array(shard) for shard in shards]
        return list(jax.device_get(shards))

    def _write(self, copy: CopyId, header: dict[str, Any], shards: list[Any]) -> None:
        began, text = time.thread_time(), json.dumps(header).encode()
        parts = [len(text).to_bytes(_LENGTH_BYTES, "little") + text, *(bytes_of(one).data for one in shards)]
        draft = self._path_of(copy).with_suffix(".draft")
        try:
            self._require_room(sum(_aligned(len(part)) for part in parts) + _CHECKSUM_BYTES)
            self._folder.mkdir(exist_ok=True)
            with draft.open("wb") as file:
                checksum = 0
                for part in parts:
                    for piece in (part, bytes(-len(part) % _ALIGNMENT)):
                        file.write(piece)
                        checksum = zlib.crc32(piece, checksum)
                file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
            draft.replace(self._path_of(copy))
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            self._warn_of(error, sum(map(len, parts)))
        else:
            self.last_written = copy
            announce(checkpoint_events.SAVED, step=copy.step, place=checkpoint_events.MEMORY)
        self.writing_seconds = time.thread_time() - began

    def _require_room(self, size: int) -> None:
        """Where the folder is not cut off at its limit, the kubelet evicts a pod that passes it."""
        if self._most_bytes is not None:
            files = (os.path.join(top, name) for top, _, names in os.walk(self._root) for name in names)  # noqa: PTH118
            if size + sum(os.lstat(file).st_blocks * 512 for file in files) > self._most_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _warn_of(self, error: OSError, size: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            advice = f". It needs room for two copies of {byte_size(size)}: raise localCheckpoints.size"
            warn(
                checkpoint_events.NOT_SAVED,
                f"could not save a checkpoint in {self._root} ({error.strerror}), so a fault costs more "
                f"steps{advice if error.errno == errno.ENOSPC else ''}",
            )

    def _path_of(self, copy: CopyId) -> Path:
        return self._folder / f"{copy.step}-{copy.session}.copy"


def header_of(data: Bytes) -> dict[str, Any]:
    return dict(json.loads(data[_LENGTH_BYTES : _end_of_header(data)].tobytes()))


def is_on_the_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _array_of(slot: Any, shards: dict[Any, Any], dtype: Any) -> jax.Array:
    def shard_at(index: Any) -> Any:
        return shards[region_of(index, slot.shape)]

    return jax.make_array_from_callback(slot.shape, slot.sharding, shard_at, dtype=dtype)


def _end_of_header(data: Bytes) -> int:
    return _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES].tobytes(), "little")


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
