import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.remote import transfer
from tpusystem.remote.frames import CHUNK_BYTES, FrameKind, Refusal, Stream


class Recording(Stream):
    """What is sent can then be received."""

    def __init__(self):
        super().__init__()
        self.buffer, self._position = io.BytesIO(), 0

    def _write(self, data):
        self.buffer.write(data)

    def _read(self):
        self.buffer.seek(self._position)
        if not (data := self.buffer.read(70_000)):
            raise EOFError
        self._position += len(data)
        return data


def receive(stream, destination, name="copy", **options):
    warnings = []
    transfer.Receiver(stream, lambda *_: None, warnings.append).receive(destination, name, **options)
    return warnings


def sent(source):
    transfer.send(
        stream := Recording(), source, lambda *_: None, lambda text: stream.send_message(warning=text)
    )
    return stream


def forged(*entries):
    (stream := Recording()).send_message(total=0, is_folder=True)
    for entry in ({"folder": "."}, *entries):
        stream.send_message(**entry, mode=0o644, modified=0)
        if "file" in entry:
            stream.send(FrameKind.DATA, b"forged")
            stream.send(FrameKind.END)
    stream.send_message(done=True)
    return stream


def test_a_folder_arrives_exactly(tmp_path):
    source = tmp_path / "source"
    (source / "empty").mkdir(parents=True)
    contents = {"nothing": b"", os.fsdecode(b"caf\xe9 \n"): b"\r\n\0", "big": os.urandom(CHUNK_BYTES + 1)}
    for name, content in contents.items():
        (source / name).write_bytes(content)
    (source / "big").chmod(0o4755)
    os.utime(source / "big", (1000, 1000))
    (source / "latest").symlink_to("big")
    os.mkfifo(source / "pipe")

    [warning] = receive(sent(source), tmp_path)

    copy = tmp_path / "copy"
    assert {name: (copy / name).read_bytes() for name in contents} == contents
    assert {path.name for path in copy.iterdir()} == {*contents, "empty", "latest"}
    assert ((copy / "big").stat().st_mode & 0o7700, (copy / "big").stat().st_mtime) == (0o700, 1000)
    assert (copy / "latest").readlink().name == "big" and "pipe" in warning


@pytest.mark.parametrize(
    ("destination", "is_folder", "written"),
    [("new", False, "new"), ("new", True, "new/copy"), (".", False, "copy"), ("a/b", False, "a/b")],
)
def test_the_target_is_chosen_as_by_cp(tmp_path, destination, is_folder, written):
    (tmp_path / "file").write_text("content")

    receive(sent(tmp_path / "file"), tmp_path / destination, is_folder=is_folder)

    assert (tmp_path / written).read_text() == "content"


def test_a_copy_that_breaks_off_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_bytes(bytes(2 * CHUNK_BYTES))
    (tmp_path / "copy").write_text("old")
    (stream := sent(tmp_path / "file")).buffer.truncate(CHUNK_BYTES + 1000)

    with pytest.raises(EOFError):
        receive(stream, tmp_path)

    assert ((tmp_path / "copy").read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "mine"]), min_size=1, max_size=3).map("/".join)
ENTRIES = st.one_of(
    st.fixed_dictionaries({"file": PATHS}),
    st.fixed_dictionaries({"folder": PATHS}),
    st.fixed_dictionaries({"link": PATHS, "to": PATHS}),
)


@given(entries=st.lists(ENTRIES, max_size=5))
def test_no_sender_writes_or_links_outside_the_target(tmp_path_factory, entries):
    top = tmp_path_factory.mktemp("top")
    target, outside = top / "copy", top / "outside"
    for folder in (target, outside):
        folder.mkdir()
    (target / "mine").symlink_to(outside)

    try:
        receive(forged(*entries), top)
    except (Refusal, OSError):
        assert entries

    assert (sorted(top.iterdir()), list(outside.iterdir())) == ([target, outside], [])
    for path, _ in transfer.walk(target):
        assert path == target / "mine" or os.path.realpath(path).startswith(str(target))


def test_an_absolute_path_is_refused(tmp_path):
    with pytest.raises(Refusal, match="outside"):
        receive(forged({"file": str(tmp_path / "planted")}), tmp_path)

    assert not (tmp_path / "planted").exists()


def test_an_absolute_link_within_the_copy_becomes_relative(tmp_path):
    (tmp_path / "real/output/step_5").mkdir(parents=True)
    (tmp_path / "alias").symlink_to("real")
    (tmp_path / "real/output/best").mkdir()
    (tmp_path / "real/output/best/latest").symlink_to(tmp_path / "alias/output/step_5")

    assert receive(sent(tmp_path / "real/output"), tmp_path) == []
    assert os.fspath((tmp_path / "copy/best/latest").readlink()) == "../step_5"
