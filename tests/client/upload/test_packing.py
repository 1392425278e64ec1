"""A folder is read only as far as it has changed, or as the cluster lacks it."""

import os
import random

import pytest

from tpusystem.client.session.files import Files
from tpusystem.client.upload import packing
from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.client.upload.packing import packed
from tpusystem.client.upload.tree import scan
from tpusystem.model import archive
from tpusystem.model.errors import InvalidSpec


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(packing, "_SETTLED_SECONDS", 0)
    (root := tmp_path / "code").mkdir()
    for number in range(100):
        (root / f"{number}.py").write_bytes(random.Random(number).randbytes(30_000))
    (root / "large.bin").write_bytes(bytes(3_000_000))
    return root


@pytest.fixture
def reads(monkeypatch):
    names, read = [], packing.CodeTree.read
    monkeypatch.setattr(packing.CodeTree, "read", lambda tree, path: names.append(path) or read(tree, path))
    return names


def test_an_unchanged_folder_is_not_read_and_still_has_every_chunk(folder, reads):
    expected = archive.pack(scan(folder).read_all())
    packed(scan(folder))
    reads.clear()

    again = packed(scan(folder))

    assert (again.name, set(again.chunks), reads) == (expected.name, set(expected.chunks), [])
    assert dict(again.chunks) == expected.chunks


def test_an_edit_that_keeps_the_size_and_the_time_is_seen_and_little_else_is_read(folder, reads):
    packed(scan(folder))
    before = (folder / "7.py").stat()
    while (folder / "7.py").stat().st_ctime_ns == before.st_ctime_ns:
        (folder / "7.py").write_bytes(bytes(30_000))
        os.utime(folder / "7.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    reads.clear()

    name = packed(scan(folder)).name

    assert "7.py" in reads and len(reads) < 25
    assert name == archive.pack(scan(folder).read_all()).name


def test_a_file_that_has_only_just_changed_is_read_every_time(folder, reads, monkeypatch):
    monkeypatch.setattr(packing, "_SETTLED_SECONDS", 3600)
    packed(scan(folder))
    packed(scan(folder))

    assert reads.count("7.py") == 2


def session_files(folder):
    files = Files(folder, FileChoice())
    files.for_a_new_run()
    files.note_new_runtime()
    return files


def test_a_sessions_sync_reads_what_was_saved_and_sends_what_differs(folder, reads):
    files = session_files(folder)
    (folder / "7.py").write_text("edited")
    os.utime(folder / "8.py", (0, 0))
    (folder / "9.py").unlink()
    reads.clear()

    changes = files.changes()

    assert (changes.written, changes.removed, set(reads)) == (["7.py"], ["9.py"], {"7.py", "8.py"})


def test_a_sessions_sync_reads_a_file_again_that_had_only_just_changed(folder, reads, monkeypatch):
    monkeypatch.setattr(packing, "_SETTLED_SECONDS", 3600)

    assert (session_files(folder).changes().written, reads.count("7.py")) == ([], 2)


def test_a_file_that_changes_before_its_chunk_is_sent_is_named(folder):
    packed(scan(folder))
    chunks = packed(scan(folder)).chunks
    (folder / "large.bin").write_bytes(b"x" * 3_000_000)

    with pytest.raises(InvalidSpec, match="changed while the code was being sent"):
        dict(chunks)


@pytest.mark.parametrize("content", ["", "[1]", "7"])
def test_a_damaged_memory_only_costs_time(folder, tmp_path, content):
    name = packed(scan(folder)).name
    [memory] = (tmp_path / "cache").rglob("*.json")
    memory.write_text(content)

    assert packed(scan(folder)).name == name
