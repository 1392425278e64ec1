"""What must not be sent: credentials, and all that Git ignores."""

import json
import os
import random
import re
import subprocess
import warnings

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.client.upload.test_tree import NOT_IGNORED, PROJECT, sent, write
from tpusystem.client.errors import ClusterWarning
from tpusystem.model.errors import InvalidSpec

KEY = (
    ed25519.Ed25519PrivateKey.generate()
    .private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    .decode()
)
CREDENTIALS = {
    **dict.fromkeys([".env", "conf/.env.local", "prod.env", ".envrc", ".netrc", "keys/id_rsa"], ""),
    **dict.fromkeys([".env~", ".env copy", "..env.swp", "#.netrc#", ".envrc (2)", "id_rsa.bak"], ""),
    **dict.fromkeys([".env.swp", ".env.prod.swo", ".netrc.swp"], ""),
    ".aws/credentials": "",
    ".npmrc": "_authToken=abcd1234",
    "token.txt": f"hf_{'ab' * 17}\n",
    "secrets.sh": f"export TOKEN=ghp_{'a1' * 18}\n",
    "my-project-1a2b3c.json": json.dumps({"type": "service_account", "private_key": KEY}, indent=2),
    "adc.json": json.dumps({"type": "authorized_user", "refresh_token": "1//" + "x" * 40}),
    "deploy": KEY,
    "key.json~": KEY,
    ".docker/config.json.orig": "",
    "tls/server.pem": KEY,
}
HARMLESS = {
    **dict.fromkeys(
        [".env.example", ".env.local.sample", "environment.py", "env/cartpole.py", "id_rsa.pub"], ""
    ),
    ".env.example~": "",
    "web/.yarnrc": "_authToken=${NPM_TOKEN}",
    "train.sh": f"python train.py --hf_token $HF_TOKEN --cache hf_{'0a' * 17}",
    "tokenizer.json": '{"private_key": 7, "refresh_token": 8}',
    "README.txt": "It starts with -----BEGIN PRIVATE KEY----- and goes on.",
}


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    return folder


@pytest.fixture
def without_git(monkeypatch, home):
    monkeypatch.setenv("PATH", str(home))


def git(folder, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True).stdout


def checkout(folder, files):
    write(folder, files)
    for command in ("init", "add .", "commit -m first"):
        git(folder, *command.split())
    return folder


def sent_and_named(root, *include, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        files = sent(root, *include, **options)
    lists = (re.search(r"not sent: (.*?)\. [A-Z]", str(warning.message))[1] for warning in caught)
    return files, {name for names in lists for name in re.split(", | and ", names)}


@pytest.mark.parametrize("name", CREDENTIALS)
def test_credentials_are_left_out_and_named_unless_they_are_included_by_name(tmp_path, name):
    checkout(tmp_path, HARMLESS | {name: CREDENTIALS[name]})
    shown = ".aws" if name.startswith(".aws") else name

    assert sent_and_named(tmp_path) == sent_and_named(tmp_path, ".") == (set(HARMLESS), {shown})
    assert sent_and_named(tmp_path, "**/*", only_included=True)[0] == set(HARMLESS)
    assert sent_and_named(tmp_path, name) == sent_and_named(tmp_path, shown) == ({*HARMLESS, name}, set())
    assert sent_and_named(tmp_path, exclude=[shown]) == (set(HARMLESS), set())


def test_a_link_is_no_way_to_credentials_or_to_what_git_ignores(tmp_path):
    write(
        tmp_path, {".gitignore": "/src/local\n", ".env": "", ".ssh/config": "", "src/local": "", "src/a": ""}
    )
    for link, target in {"vars": ".env", "hosts": ".ssh/config", "mine": "src/local", "lib": "src"}.items():
        (tmp_path / link).symlink_to(target)

    assert sent_and_named(tmp_path) == (
        {".gitignore", "src/a", "lib/a"},
        {".env", ".ssh", "vars", "hosts", "mine"},
    )


@pytest.mark.parametrize("folder", [".", "src"])
def test_global_excludes_and_a_worktrees_own_apply_and_are_named(tmp_path, home, folder):
    main = checkout(tmp_path / "main", {"src/train.py": ""})
    git(main, "worktree", "add", "../other")
    write(home, {".config/git/ignore": "*.mine\n.DS_Store\n"})
    write(main, {".git/info/exclude": "notes/\n"})
    write(tmp_path / "other/src", dict.fromkeys(["a.mine", "notes/plan", ".DS_Store", "new.py"], ""))
    start = "src/" if folder == "." else ""

    files, named = sent_and_named(tmp_path / "other" / folder)

    assert (files, named) == ({f"{start}train.py", f"{start}new.py"}, {f"{start}a.mine", f"{start}notes"})
    assert f"{start}a.mine" in sent_and_named(tmp_path / "other" / folder, f"{start}a.mine")[0]


def test_a_submodule_has_its_own_ignores(tmp_path):
    checkout(tmp_path / "library", {".gitignore": "*.tmp\n", "kept.log": ""})
    top = checkout(tmp_path / "top", {".gitignore": "*.log\n"})
    git(top, "submodule", "add", "../library")
    write(top, {"library/a.tmp": "", "library/new.py": "", "a.tmp": "", "a.log": ""})

    own = {".gitignore", ".gitmodules", "a.tmp"}
    assert sent(top) == own | {"library/.gitignore", "library/kept.log", "library/new.py"}


@pytest.mark.parametrize("has_git", [True, False])
def test_from_inside_an_ignored_folder_only_what_is_included_is_sent(tmp_path, request, has_git):
    checkout(tmp_path, {".gitignore": "scratch/\n", "scratch/one/train.py": "", "scratch/one/notes": ""})
    if not has_git:
        request.getfixturevalue("without_git")

    with pytest.raises(InvalidSpec, match=r"Git ignores .*one and all that is in it.*--include"):
        sent(tmp_path / "scratch/one")
    with pytest.warns(ClusterWarning, match="only what --include names"):
        assert sent(tmp_path / "scratch/one", "train.py") == {"train.py"}
    assert sent(tmp_path / "scratch/one", ".") == {"train.py", "notes"}


def test_a_tpuignore_further_up_applies_inside_a_folder_that_it_leaves_out(tmp_path):
    checkout(
        tmp_path, {".tpuignore": "examples/\n*.npz\n", "examples/one/a.py": "", "examples/one/b.npz": ""}
    )

    assert sent(tmp_path / "examples/one") == {"a.py"}


def test_a_checkout_that_git_cannot_read_is_refused_with_gits_words(tmp_path):
    checkout(tmp_path, {"a.py": ""})
    (tmp_path / ".git/index").write_text("broken")

    with pytest.raises(InvalidSpec, match=r"Git cannot say.*index"):
        sent(tmp_path)


def test_without_git_the_ignore_files_still_apply(tmp_path, without_git):
    write(tmp_path, PROJECT | {".gitignore": "data\\\n!\n[z-a]\n" + PROJECT[".gitignore"]})

    assert sent(tmp_path) == NOT_IGNORED


NAMES = ["a", "z", "1", "data", "data\\", "a b", "a ", "!", "#a", ":a", "[a]", "*", "é", "a\nb", "a.log"]
PARTS = [
    *NAMES[:-2],
    "*.log",
    "**",
    "?",
    "[z-a]",
    "[[:digit:]]",
    "[!a]",
    "[",
    "a\\ ",
    "\\!",
    "\\#a",
    "a\t",
    ".",
]


@pytest.mark.parametrize("seed", range(20))
def test_any_lines_leave_out_what_git_would_in_a_checkout_and_outside_one(tmp_path, seed):
    chance = random.Random(seed)

    def lines():
        return "".join(
            chance.choice(["", "", "!", "/"])
            + "/".join(chance.choices(PARTS, k=chance.choice([1, 1, 2])))
            + chance.choice(["\n", "\n", "/\n", "\r\n", " \n"])
            for _ in range(8)
        )

    folders = chance.sample(NAMES, 4)
    names = [*(set(NAMES) - set(folders)), *(f"{folder}/{name}" for folder in folders for name in NAMES)]
    write(tmp_path, dict.fromkeys(names, "") | {".gitignore": lines(), f"{folders[0]}/.gitignore": lines()})
    outside = sent(tmp_path)
    git(tmp_path, "init")

    by_git = os.fsdecode(git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard")).split("\0")[:-1]

    assert outside == sent(tmp_path) == set(by_git)


@pytest.mark.parametrize("line", ["./key.json", "  key.json ", ".//key.json", "./*.json\n!./kept.json"])
def test_a_line_of_tpuignore_leaves_out_what_it_plainly_means(tmp_path, line):
    write(tmp_path, {".tpuignore": line, "key.json": "", "kept.json": ""})

    assert sent(tmp_path) == {".tpuignore", "kept.json"}


def test_exclude_takes_a_whole_path(tmp_path):
    write(tmp_path, {"key.json": "", "sub/key.json": ""})

    assert sent(tmp_path, exclude=[str(tmp_path / "key.json")]) == {"sub/key.json"}


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("conf\\key.json", "with /"),
        ("data\\", "with /"),
        ("key.json  # private", "comment"),
        ("../key.json", "its own folder"),
        ("!", "no valid pattern"),
    ],
)
def test_a_line_of_tpuignore_that_would_leave_out_nothing_is_refused(tmp_path, line, advice):
    write(tmp_path, {".tpuignore": f"{line}\n"})

    with pytest.raises(InvalidSpec, match=f"tpuignore has .*{advice}"):
        sent(tmp_path)


@pytest.mark.parametrize("name", [".gitignore", ".tpuignore"])
def test_an_ignore_file_in_utf16_is_refused(tmp_path, name):
    (tmp_path / name).write_text("notes\n", encoding="utf-16")

    with pytest.raises(InvalidSpec, match=f"{name} is not UTF-8"):
        sent(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [(".gitignore", b"a\rb\r", "end in CR"), (".tpuignore", b"caf\xe9", "UTF-8")],
)
def test_an_ignore_file_from_an_old_editor_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(InvalidSpec, match=cause):
        sent(tmp_path)


def test_a_name_with_an_escape_sequence_is_shown_as_text(tmp_path):
    write(tmp_path, {"\x1b[2J.env": ""})

    with pytest.warns(ClusterWarning, match=r"\\x1b\[2J\.env"):
        sent(tmp_path)
