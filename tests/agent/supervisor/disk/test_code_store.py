"""A run gets exactly its own files, and what the pod has unpacked before is not fetched or unpacked again."""

import asyncio
import os
import py_compile
import random
import subprocess

import pytest

from tpusystem.model import archive, wire
from tpusystem.model.orders import Program
from tpusystem_agent.supervisor.disk.code_store import CodeStore
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.disk.written import next_tick


def tree(seed, count=80):
    chance = random.Random(seed)
    files = {f"part{n % 7}/inner/file{n}.py": chance.randbytes(30_000) for n in range(count)}
    return files | {"large.bin": chance.randbytes(count * 20_000), "main.py": b"VALUE = 1\n"}


class Pod:
    def __init__(self, root):
        self.root, self.chunks, self.fetched = root, {}, []
        self.store = CodeStore(Paths(root), DiskThread(), self.fetch)
        self.files = Paths(root).files

    async def fetch(self, digest):
        self.fetched.append(digest)
        return self.chunks[digest]

    def lay_out(self, files, **inline):
        """Checks the folder, and returns the names of the files that had to be written."""
        packed = archive.pack(archive.File(*file) for file in files.items())
        self.chunks, self.fetched = packed.chunks, []
        since = next_tick(self.root / "clock")
        program = Program("run", "uid", 1, ("true",), archive=packed.name if files else None, files=inline)
        self.store.tidy(program)
        asyncio.run(self.store.lay_out(program, lambda _: None))
        paths = [path for path in self.files.rglob("*") if "__pycache__" not in path.parts]
        found = {str(path.relative_to(self.files)): path for path in paths if not path.is_dir()}
        expected = files | {name: text.encode() for name, text in inline.items()}
        assert {name: path.read_bytes() for name, path in found.items()} == expected
        assert all(any(path.iterdir()) for path in paths if path.is_dir())
        next_tick(self.root / "clock")
        return {name for name, path in found.items() if path.stat().st_ctime_ns >= since}


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


def test_two_people_take_turns_at_no_cost_whatever_small_runs_come_between(pod):
    pod.lay_out(tree(1))
    pod.lay_out(tree(2))
    for number in range(12):
        pod.lay_out({"small.py": b"%d" % number})
    pod.lay_out({})

    for seed in (1, 2, 2, 1):
        assert (pod.lay_out(tree(seed)), pod.fetched) == (set(), [])


def test_an_edit_writes_one_chunk_and_takes_only_its_own_bytecode_along(pod):
    pod.lay_out(files := tree(1) | {"a.py": b"", "a0.bin": bytes(200_000)})
    edited, untouched = (py_compile.compile(pod.files / name) for name in ("main.py", "a.py"))

    written = pod.lay_out(files | {"main.py": b"VALUE = 2\n"})

    assert "main.py" in written and len(written) < 20 and len(pod.fetched) == 2
    assert (os.path.exists(edited), os.path.exists(untouched)) == (False, True)  # noqa: PTH110


@pytest.mark.parametrize(
    "script",
    [
        "echo 'VALUE = 3' > ../new; touch -r main.py ../new; cp -p ../new main.py",
        "printf x | dd of=large.bin bs=1 seek=900000 conv=notrunc",
        "rm main.py; mkdir -p main.py/deep; mkdir empty; touch part1/inner/new",
        "mv part1 ../elsewhere; ln -s ../elsewhere part1",
        "chmod 0 part2/inner part2 main.py .",
        "cd ..; mv files elsewhere; ln -s elsewhere files",
        "rm -r ../files",
        "rm -r ../cache",
    ],
)
@pytest.mark.parametrize("between", [False, True])
def test_whatever_a_run_did_to_its_files_is_undone(pod, script, between):
    pod.lay_out(tree(1))
    subprocess.run(["sh", "-ec", script], cwd=pod.files, check=True, capture_output=True)
    if between:
        pod.lay_out(tree(2, count=5))

    pod.lay_out(tree(1))

    assert not pod.files.is_symlink() and not (pod.files / "part1").is_symlink()
    assert (pod.files / "main.py").stat().st_mode & 0o777 == 0o644


def test_an_inline_file_wins_for_its_own_run_alone(pod):
    for _ in range(2):
        pod.lay_out(tree(1), **{"main.py": "VALUE = 4\n"})
        pod.lay_out(tree(1))


def test_any_series_of_edits_gives_the_right_files(pod):
    chance, files = random.Random(0), tree(0, count=40)
    for _ in range(25):
        files = dict(files)
        name = chance.choice(sorted(files))
        content = files.pop(name)
        target = chance.choice([name, f"{name}/now a folder", f"moved/{chance.random()}", None])
        files |= {target: content[: chance.randrange(len(content) + 1)]} if target else {}
        pod.lay_out(files)


def test_what_is_kept_stays_within_the_pods_share_of_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv(wire.DISK_BYTES, str(400 << 20))
    pod = Pod(tmp_path)
    for seed in range(6):
        pod.lay_out(tree(seed))

    def size(folder):
        return sum(path.stat().st_size for path in (tmp_path / "cache" / folder).rglob("*") if path.is_file())

    assert 0 < size("trees") < 5 << 20
    assert size("chunks") < 7 << 20
