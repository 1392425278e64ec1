import pytest

from tpusystem.api.run import RunSpec
from tpusystem.api.validation import check_run
from tpusystem.model.errors import InvalidSpec


def check_files(*names):
    check_run(RunSpec(system="demo", command=("true",), files=dict.fromkeys(names, "")))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["f", "f-1", "f.py", "f/g"], "'f' and 'f/g' make one path both a file and a folder"),
        (["a/b/c/d", "./a/b"], "both a file and a folder"),
        (["a/b", "./a//b"], "are the same file"),
    ],
)
def test_files_that_cannot_all_be_written_are_named(names, words):
    with pytest.raises(InvalidSpec, match=words):
        check_files(*names)


def test_files_that_only_begin_alike_are_taken():
    assert check_files("f", "fg/h", "g/f", "g/fg") is None
