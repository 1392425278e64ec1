import random

import pytest

from tpusystem.model import archive, marks
from tpusystem.model.errors import InvalidSpec


def tree():
    generator = random.Random(0)
    sizes = [0, 1, 3_000_000, *(generator.randrange(40_000) for _ in range(300))]
    return [
        archive.File(f"src/é {index}.py", generator.randbytes(size), index == 1)
        for index, size in enumerate(sizes)
    ]


def unpack(packed, directory):
    archive.unpack(
        [packed.chunks[digest] for digest in archive.listed_in(packed.chunks[packed.name])], directory
    )


def test_a_tree_comes_back_whole_from_chunks_that_fit_a_config_map(tmp_path):
    packed = archive.pack(tree())

    unpack(packed, tmp_path)

    assert all((tmp_path / file.path).read_bytes() == file.content for file in tree())
    assert (tmp_path / "src/é 1.py").stat().st_mode & 0o100
    assert max(map(len, packed.chunks.values())) < 1_000_000


def test_an_edit_changes_little():
    files = tree()
    before = archive.pack(files)
    files[150] = archive.File(files[150].path, files[150].content + b"one more line\n" * 50)

    assert len(archive.pack(files).chunks.keys() - before.chunks.keys()) <= 3 < len(before.chunks)


@pytest.mark.parametrize("path", ["../outside", "/etc/outside", "inside/../../outside"])
def test_no_path_leaves_the_directory(tmp_path, path):
    with pytest.raises(InvalidSpec, match="not inside the run's directory"):
        unpack(archive.pack([archive.File(path, b"x")]), tmp_path / "run")


def test_output_that_looks_like_a_mark_stays_output():
    forged = marks.closing("train", 1)

    line = marks.parse(marks.prefix("train", 1, marks.LineKind.OUT) + forged)

    assert line == marks.Line("train", 1, marks.LineKind.OUT, forged)
