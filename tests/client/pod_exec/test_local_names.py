import warnings

import pytest

from tests.client.pod_exec.pods import Pods, contents, write
from tpusystem import platforms
from tpusystem.client.errors import ClusterWarning, Incomplete
from tpusystem.client.pod_exec.local_names import LocalNames


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(platforms, "WINDOWS", True)


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(platforms, "MACOS", True)


@pytest.mark.parametrize(
    ("name", "local"),
    [
        ("logs/12:30.txt", "logs/12%3A30.txt"),
        (r"..\..\outside", "..%5C..%5Coutside"),
        ("C:/Windows/a", "C%3A/Windows/a"),
        ("aux.py", "%61ux.py"),
        ("NUL", "%4EUL"),
        ("dots../space ", "dots.%2E/space%20"),
        ("not-utf8-\udcff", "not-utf8-%FF"),
        ("auxiliary/console.é", "auxiliary/console.é"),
        (".", "."),
    ],
)
def test_what_windows_does_not_allow_is_escaped(windows, here, name, local):
    assert LocalNames(here).of(name) == local


def test_names_that_macos_takes_for_the_same_are_kept_apart(macos, here):
    names = LocalNames(here)
    remote = ["a.txt", "A.txt", "A~2.txt", "Dir/x", "dir/x", "Dir/y", "\u00e9", "e\u0301", "a.txt", "12:30"]

    assert list(map(names.of, remote)) == [
        *("a.txt", "A~2.txt", "A~2~2.txt", "Dir/x", "dir~2/x", "Dir/y"),
        *("\u00e9", "e\u0301~2", "a.txt", "12:30"),
    ]


def test_linux_keeps_every_name(here):
    assert list(map(LocalNames(here).of, ["a:b", "A:B"])) == ["a:b", "A:B"]


@pytest.mark.parametrize("small", [False, True], ids=["from the pods", "from the status"])
def test_a_download_loses_no_file_and_says_which_it_renamed(windows, tmp_path, here, small):
    pods = Pods(tmp_path, has_storage=False, count=2)
    own = {"0": {"loss": "0", "a:b": "same"}, "1": {"Loss": "1", "a:b": "same", r"..\up": "up"}}
    pods.attempt(lambda worker, _, output: write(output, own[worker]), small=small)
    if small:
        pods.shut_down()

    for _ in range(2):
        with pytest.warns(ClusterWarning) as caught:
            pods.download("", "copy")

        assert contents(here / "copy") == {"loss": "0", "Loss~2": "1", "a%3Ab": "same", "..%5Cup": "up"}
        assert all("Saved" in str(one.message) for one in caught)
        assert "'Loss' as 'Loss~2'" in str(caught[-1].message)
    assert pods.holders() == []


def test_a_single_file_does_not_replace_one_whose_name_differs_in_case(macos, tmp_path, here):
    pods = Pods(tmp_path, has_storage=False, count=1)
    pods.attempt(lambda _, __, output: write(output, {"model": "small", "MODEL": "large"}))

    pods.download("model")
    with pytest.warns(ClusterWarning, match="'MODEL' as 'MODEL~2'"):
        pods.download("MODEL")

    assert contents(here) == {"model": "small", "MODEL~2": "large"}


def test_windows_gets_the_files_and_is_told_of_the_links(windows, tmp_path, here):
    def program(_, __, output):
        write(output, {"runs/one/log": "text"})
        (output / "latest").symlink_to("runs/one")
        (output / "data").symlink_to("/absent")

    pods = Pods(tmp_path, has_storage=False, count=2)
    pods.attempt(program)

    with (
        warnings.catch_warnings(record=True) as caught,
        pytest.raises(Incomplete, match="'data' was left out"),
    ):
        warnings.simplefilter("always")
        pods.download("", "copy")

    assert [path.name for path in (here / "copy").iterdir()] == ["runs"]
    assert [str(one.message).rpartition("no link ")[2] for one in caught] == ["'latest' to 'runs/one'."]
