import os
import re
import shlex
import subprocess

import pytest

from tpusystem.client.errors import ClusterWarning
from tpusystem.client.upload.limits import too_large
from tpusystem.client.upload.tree import scan
from tpusystem.model.archive import MAX_BYTES, MAX_FILES
from tpusystem.model.errors import InvalidSpec


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def sent(root, *include, **options):
    return {file.path for file in scan(root, include, **options).read_all()}


PROJECT = {
    ".gitignore": "*.log\n/build\ndata/\n!keep.log\nruns/*\n!runs/best\n",
    "train.py": "",
    "debug.log": "",
    "keep.log": "",
    "build/out.o": "",
    "data/big.npy": "",
    "data/vocab.txt": "",
    "runs/1/weights": "",
    "runs/best/weights": "",
    "src/.gitignore": "!wanted.log\n/local.py\n",
    "src/build/model.py": "",
    "src/data": "",
    "src/local.py": "",
    "src/deep/local.py": "",
    "src/wanted.log": "",
    "src/other.log": "",
}
NOT_IGNORED = {
    *(".gitignore", "train.py", "keep.log", "runs/best/weights", "src/.gitignore"),
    *("src/build/model.py", "src/data", "src/deep/local.py", "src/wanted.log"),
}


def test_nested_ignore_files_apply_outside_a_checkout(tmp_path):
    write(tmp_path, PROJECT)

    assert sent(tmp_path) == NOT_IGNORED


@pytest.mark.filterwarnings("ignore:What your own Git settings")
@pytest.mark.parametrize("folder", [".", "src"])
def test_the_choice_is_gits_own_from_any_folder_of_a_checkout(tmp_path, folder):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    write(tmp_path, {**PROJECT, ".git/info/exclude": "notes.txt\n", "src/notes.txt": ""})
    listing = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]

    by_git = subprocess.check_output(listing, cwd=tmp_path / folder, text=True).split()

    assert sent(tmp_path / folder) == set(by_git)


def test_an_ignore_file_saved_on_windows_applies_from_its_first_line(tmp_path):
    write(tmp_path, {".gitignore": "\ufeff.env\r\n*.log\r\n", ".env": "", "a.log": "", "a.py": ""})

    assert sent(tmp_path) == {".gitignore", "a.py"}


def test_environments_are_known_by_their_contents_and_never_sent(tmp_path):
    write(tmp_path, {"py/pyvenv.cfg": "", "py/lib/x.py": "", "c/conda-meta/h": "", "venv/mine.py": ""})
    write(tmp_path, {".git/HEAD": "", "sub/.git": "", "__pycache__/a.pyc": ""})

    assert sent(tmp_path) == sent(tmp_path, "**/*") == {"venv/mine.py"}


def test_include_overrides_the_ignore_files(tmp_path):
    write(tmp_path, PROJECT)

    assert sent(tmp_path, "data/*.txt", "./build/") - NOT_IGNORED == {"data/vocab.txt", "build/out.o"}
    assert sent(tmp_path, "train.py", only_included=True) == {"train.py"}


@pytest.mark.parametrize(
    ("pattern", "cause"), [("typo.py", "nothing in"), ("../beside", "outside"), (".git", "nothing in")]
)
def test_an_include_that_cannot_be_met_is_refused(tmp_path, pattern, cause):
    write(tmp_path, {"project/.git/HEAD": "", "beside": ""})

    with pytest.raises(InvalidSpec, match=cause):
        sent(tmp_path / "project", pattern)


def test_links_are_followed_within_the_folder_and_beyond_it_only_by_name(tmp_path):
    write(tmp_path, {"project/src/a.py": "a", "shared/b.py": "b"})
    root = tmp_path / "project"
    for link, target in {"alias.py": "src/a.py", "lib": "src", "src/loop": "..", "out": "../shared"}.items():
        (root / link).symlink_to(target)
    (root / "broken").symlink_to("nowhere")
    os.mkfifo(root / "pipe")

    with pytest.warns(ClusterWarning, match="(broken and out|out and broken)"):
        files = {file.path: file.content for file in scan(root).read_all()}
    with pytest.warns(ClusterWarning, match=r"not sent: broken\."):
        with_link = sent(root, "out")

    assert files == {"src/a.py": b"a", "alias.py": b"a", "lib/a.py": b"a"}
    assert with_link == {*files, "out/b.py"}


def test_scripts_stay_executable(tmp_path):
    write(tmp_path, {"run.sh": "", "a.py": ""})
    (tmp_path / "run.sh").chmod(0o755)

    assert {file.path for file in scan(tmp_path).read_all() if file.executable} == {"run.sh"}


def test_too_many_bytes_are_refused_with_the_largest_files(tmp_path):
    write(tmp_path, {"a.py": "", "weights.bin": "", "data.npy": ""})
    os.truncate(tmp_path / "weights.bin", 1 << 40)
    os.truncate(tmp_path / "data.npy", MAX_BYTES)

    with pytest.raises(InvalidSpec, match=r"largest: weights.bin \(1,048,576.0 MiB\), data.npy \(64.0 MiB\)"):
        scan(tmp_path).read_all()


def test_too_many_files_are_refused_with_the_fullest_folder(tmp_path):
    write(tmp_path, {"images/0": "", "a.py": ""})
    for number in range(1, MAX_FILES):
        os.link(tmp_path / "a.py", tmp_path / f"images/{number}")

    with pytest.raises(InvalidSpec, match="Most are in images/"):
        scan(tmp_path).read_all()


def test_the_home_folder_is_not_sent_as_a_whole(tmp_path, monkeypatch):
    write(tmp_path, {".ssh/key": "", "train.py": ""})
    monkeypatch.setenv("HOME", str(tmp_path))

    with pytest.raises(InvalidSpec, match="home folder"):
        scan(tmp_path).read_all()
    assert sent(tmp_path, "train.py", only_included=True) == {"train.py"}


@pytest.mark.parametrize("folder", [".", "src"])
def test_what_git_tracks_is_sent_whatever_it_ignores(tmp_path, folder):
    tracked = ["src/other.log", "src/data/vocab.txt", "src/gone.py"]
    write(
        tmp_path,
        {".gitignore": "*.log\ndata/\n", "src/a.log": "", "src/data/big": ""} | dict.fromkeys(tracked, ""),
    )
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    subprocess.run(["git", "add", "--force", *tracked], cwd=tmp_path, check=True)
    (tmp_path / "src/gone.py").unlink()

    names = {name.removeprefix("src/") for name in sent(tmp_path / folder)} - {".gitignore"}

    assert names == {"other.log", "data/vocab.txt"}
    assert not any("vocab" in name for name in sent(tmp_path / folder, exclude=["data"]))


def test_tpuignore_yields_to_include_and_exclude_to_nothing(tmp_path):
    write(
        tmp_path,
        {
            ".tpuignore": "\ufeffdocs/\r\n*.npz\r\n",
            "docs/a.md": "",
            "docs/b.tmp": "",
            "x/y.npz": "",
            "x/z.py": "",
        },
    )

    assert sent(tmp_path) == {".tpuignore", "x/z.py"}
    assert sent(tmp_path, "docs", exclude=["*.tmp", "./x", ".tpuignore"]) == {"docs/a.md"}


@pytest.mark.parametrize(
    "large",
    [
        {"testdata/golden [1].npz": 65},
        {f"tests/{n}/weights.bin": 10 for n in range(20)} | {f"tests/{n}/test.py": 0 for n in range(20)},
        {"docs/a.png": 40, "docs/b.gif": 40, "src/assets/it's.model": 64},
        {"vendored/huge.py": 70},
    ],
)
def test_the_flags_that_a_refusal_gives_make_it_fit_and_spare_the_code(tmp_path, large):
    write(tmp_path, {"src/train.py": "pass"} | dict.fromkeys(large, ""))
    for name, mebibytes in large.items():
        os.truncate(tmp_path / name, mebibytes << 20)

    flags = shlex.split(re.search("fit with `(.*)`", refusal_without_storage(tmp_path))[1])
    assert set(flags[::2]) == {"--exclude"} and len(flags) <= 4
    assert sent(tmp_path, exclude=flags[1::2]) >= {
        "src/train.py",
        *(name for name in large if not large[name]),
    }


def test_test_data_is_offered_before_larger_files_that_a_run_may_need(tmp_path):
    for name, mebibytes in {
        "src/tokenizer.model": 50,
        "tests/golden/a.jsonl": 10,
        "tests/golden/b.npz": 10,
    }.items():
        write(tmp_path, {name: ""})
        os.truncate(tmp_path / name, mebibytes << 20)

    assert "fit with `--exclude /tests/golden/`" in refusal_without_storage(tmp_path)


def test_even_with_storage_there_is_a_limit(tmp_path):
    write(tmp_path, {"train.py": "", "data.bin": ""})
    os.truncate(tmp_path / "data.bin", 65 << 30)

    with pytest.raises(InvalidSpec, match=r"over the limit of 64 GiB.*--exclude /data.bin"):
        scan(tmp_path)


def refusal_without_storage(folder):
    tree = scan(folder)
    assert tree.is_large
    return str(too_large(tree.root, tree.sizes, MAX_BYTES))


def test_a_folder_that_holds_the_temporary_folder_is_sent_without_our_own_files(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text("")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    assert sent(tmp_path) == {"train.py"}
