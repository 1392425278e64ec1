import asyncio
import os
import threading

import pytest

from tpusystem.model import small_outputs, wire
from tpusystem.model.reports import Held
from tpusystem.remote import receipts
from tpusystem.remote.frames import Refusal
from tpusystem.remote.places import Place
from tpusystem.remote.requests import Action, Request
from tpusystem.remote.run_files import RunFiles
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk import mirror, packing
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.holdings import Holdings
from tpusystem_agent.supervisor.disk.result_store import ResultStore
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt

KIB = 1024


class Disk:
    """A pod's, on which a run's UID is its name."""

    def __init__(self, work, volume=None):
        self.work, self.volume, self.holdings = work, volume and str(volume), Holdings(work)

    def attempt(self, name, written=(), output=(), number=1, download=(), finish=True, directory=None):
        """`written` and `output` are sizes by path."""
        remove(files := self.work / "files")
        stored = StoredAttempt(str(self.work), name, name, number, "0", self.volume, download=download)
        stored.make_room()
        self.holdings.hold(stored)
        files.mkdir()
        (files / "given.py").touch()
        stored.note_directory(directory or files)
        stored.note_start()
        for folder, sizes in ((directory or files, written), (stored.output, output)):
            for path, size in dict(sizes).items():
                (folder / path).parent.mkdir(exist_ok=True)
                (folder / path).write_bytes(bytes(size))
        return self.finish(stored) if finish else stored

    def finish(self, stored):
        stored.finish()
        stored.copy_files()
        self.holdings.count_at_its_end(stored)
        return stored

    def place(self, name):
        return Place(self.work, Request(Action.DOWNLOAD, name, name, "0", self.volume))

    def sizes(self, name, path=""):
        return {file.name: status.st_size for file, status in self.place(name).sources(path)[0].files()}

    def gaps(self, name, path):
        place = self.place(name)
        return place.run_files.gaps(place.sources(path)[0])


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "work")


def test_what_a_run_wrote_is_kept_and_what_it_was_given_is_not(disk):
    disk.attempt("first", {"out/a": 1, "__pycache__/given.pyc": 1}, {"b": 2})
    disk.attempt("second", {"out/a": 3})

    assert (disk.sizes("first", "out/a"), disk.sizes("first", "b")) == ({"a": 1}, {"b": 2})
    with pytest.raises(Refusal, match=r"has no given\.py from the run, which has b and out$"):
        disk.sizes("first", "given.py")


def test_in_a_folder_that_runs_share_each_has_only_its_own_files(disk, tmp_path):
    (shared := tmp_path / "app").mkdir()
    (shared / "of-the-image").touch()
    disk.attempt("first", {"asked": 1, "unasked": 1}, download=("asked",), directory=shared)
    disk.attempt("second", {"asked": 2, "unasked": 2}, directory=shared)
    disk.attempt("crashed", directory=shared)

    assert (disk.sizes("first", "asked"), disk.sizes("second", ".")) == (
        {"asked": 1},
        {"asked": 2, "unasked": 2},
    )
    with pytest.raises(Refusal, match="changed after the run had ended"):
        disk.sizes("first", "unasked")
    with pytest.raises(Refusal, match="has no asked"):
        disk.sizes("crashed", "asked")


def test_a_link_into_the_working_folder_never_leads_to_a_later_runs_file(disk):
    first = disk.attempt("first", {"model": 1}, finish=False)
    for folder in (first.output, disk.work / "files"):
        (folder / f"from-{folder.name}").symlink_to(disk.work / "files/model")
    disk.finish(first)
    disk.attempt("second", {"model": 2})

    assert disk.sizes("first", "from-output") == disk.sizes("first", "from-files") == {"model": 1}


def test_of_runs_that_hold_nothing_only_the_last_five_are_kept(disk):
    for number in range(8):
        stored = disk.attempt(f"run{number}", output={"result": 1} if number == 1 else {})
        os.utime(stored.folders[0].path, (number, number))

    assert sorted(path.name[:4] for path in (disk.work / "runs").iterdir()) == [
        f"run{n}" for n in range(1, 8)
    ]


def test_scratch_files_are_pruned_and_outputs_and_downloads_only_once_released(disk, monkeypatch):
    monkeypatch.setenv(wire.DISK_BYTES, str(1000 * KIB))
    written = {"out/small": 1, "out/large": 200 * KIB, "model": 200 * KIB}
    disk.attempt("first", written, {"shard": 200 * KIB}, download=("model",))
    disk.attempt("second")

    assert disk.sizes("first", "model") | disk.sizes("first") == dict.fromkeys(("model", "shard"), 200 * KIB)
    assert (disk.sizes("first", "out"), "large" in disk.gaps("first", "out")) == ({"small": 1}, True)

    disk.holdings.release(["first"])
    disk.attempt("third")

    for path in ("model", "shard"):
        with pytest.raises(Refusal, match="too large to keep"):
            disk.sizes("first", path)


def test_a_file_is_held_until_it_is_fetched_and_again_once_it_changes(disk):
    stored = disk.attempt("run", output={"empty": 0, "model": 100})
    counts, folder = [disk.holdings.report()], stored.folders[0]
    receipts.note(folder, disk.place("run").sources("model")[0].files())
    disk.holdings.count(stored)
    counts.append(disk.holdings.report())
    (folder.output / "model").write_bytes(bytes(200))
    (after_a_restart := Holdings(disk.work)).load()
    counts.append(after_a_restart.report())

    assert [count["run"] for count in counts] == [Held(101, 101), Held(101, 1), Held(201, 201)]


def test_a_crowded_disk_says_whose_outputs_fill_it(disk, monkeypatch):
    monkeypatch.setenv(wire.DISK_BYTES, str(1000 * KIB))
    disk.attempt("first", output={"model": 400 * KIB})
    assert disk.holdings.crowding("next") is None
    disk.attempt("second", output={"model": 200 * KIB})
    assert disk.holdings.crowding("next").startswith(
        "holds 600.0 KiB of outputs from first and second, which"
    )
    disk.attempt("third", output={"model": 350 * KIB})

    with pytest.raises(LookupError, match=r"from first, third and second, which leaves only 50\.0 KiB"):
        disk.holdings.crowding("next")
    assert disk.holdings.crowding("first")


def test_small_outputs_are_packed_unless_they_have_a_secret_or_a_link(disk):
    stored = disk.attempt("run", {"asked": 2, "scratch": 3}, {"a/b": 1}, download=("missing", "asked"))

    packed = packing.pack(stored, 32 * KIB, lambda _: False)

    files = small_outputs.unpack(packed.data)
    assert {str(file.path): len(file.content) for file in files} == {
        "download-1": 2,
        "output/a/b": 1,
    }
    assert packed.size == disk.holdings.report()["run"].size
    assert packing.pack(stored, 32 * KIB, lambda content: content == bytes(2)) is None
    assert packing.pack(stored, 100, lambda _: False) is None
    (stored.output / "link").symlink_to("a")
    assert packing.pack(stored, 32 * KIB, lambda _: False) is None


def test_a_restarted_container_copies_downloads_whole_and_scratch_files_as_they_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "MOST_FILE_BYTES", 100 * KIB)
    disk = Disk(tmp_path / "work", tmp_path / "volume")
    written = {"small": 1, "large": 200 * KIB, "asked": 200 * KIB}
    disk.attempt("died", written, {"model": 200 * KIB}, download=("asked",), finish=False)

    disk.finish(StoredAttempt.left_behind(disk.work))

    assert StoredAttempt.left_behind(disk.work) is None
    assert disk.holdings.report() == {"died": Held(200 * KIB, 0)}
    remove(disk.work)
    assert (disk.sizes("died", ".").keys(), disk.sizes("died").keys()) == ({"small", "asked"}, {"model"})
    assert "large" in disk.gaps("died", ".")


def test_the_next_attempt_does_not_wait_for_a_slow_volume_and_prunes_nothing_on_its_way(
    tmp_path, monkeypatch
):
    disk, copy = Disk(tmp_path / "work", tmp_path / "volume"), mirror.shutil.copystat
    copying, may_go_on = threading.Event(), threading.Event()
    monkeypatch.setenv(wire.DISK_BYTES, str(10 * KIB))
    monkeypatch.setattr(
        mirror.shutil, "copystat", lambda *a, **k: (copying.set(), may_go_on.wait(60), copy(*a, **k))
    )
    first = disk.attempt("run", {f"data/{n}": 5 * KIB for n in range(3)}, finish=False)

    async def restart():
        results = ResultStore(disk.work, DiskThread(), lambda **_: None)
        await results.put_away(first)
        await asyncio.to_thread(copying.wait)
        await results.make_room(StoredAttempt(str(disk.work), "run", "run", 2, "0", disk.volume), ())
        on_the_volume = RunFiles(disk.work, first.folders[1:])
        meanwhile = on_the_volume.gaps(on_the_volume.find("data"))
        may_go_on.set()
        await results.wait_for_copies()
        return meanwhile

    assert "has not copied all" in asyncio.run(restart())
    remove(disk.work)
    assert (len(disk.sizes("run", "data")), disk.gaps("run", "data")) == (3, None)
