import os
import socket

import pytest

from tpusystem_agent.failures.libtpu import log_files, size_limit
from tpusystem_agent.failures.libtpu.logs import NEWS_LIMIT, LibtpuLogs

KIB = 1024


def line(text, severity="E", second=0):
    return f"{severity}0511 18:18:{second:09.6f} 915 driver.cc:1] {text}\n"


def name(severity="ERROR", pid=1, host=None):
    return f"tpu_driver.{host or socket.gethostname()}.root.log.{severity}.20250511-181830.{pid}"


def append(path, text, modified=None):
    with path.open("a") as file:
        file.write(text)
    if modified:
        os.utime(path, (modified, modified))
    return path


def watch(folder):
    return LibtpuLogs({"TPU_LOG_DIR": str(folder)})


def texts(logs):
    return [each.partition("] ")[2] for each in logs.news().splitlines()]


def test_only_new_problems_count_once_each_and_in_order(tmp_path):
    info, error = (append(tmp_path / name(severity), line("old")) for severity in ("INFO", "ERROR"))
    (tmp_path / "tpu_driver.ERROR").symlink_to(error.name)
    logs = watch(tmp_path)
    assert logs.news() == ""

    append(info, line("fine", "I") + line("slow", "W", 1) + line("broken,\nbadly", "E", 2))
    append(error, line("broken,\nbadly", "E", 2))
    append(tmp_path / name("FATAL", 2), "Log file created at: 2025/05/11\n" + line("dead", "F", 3))

    assert texts(logs) == texts(logs) == ["slow", "broken, badly", "dead"]


@pytest.mark.parametrize("text", ["same", "s", "much longer than before"])
def test_a_file_that_is_written_anew_is_all_news(tmp_path, text):
    path = append(tmp_path / "tpu_driver.ERROR", line("same"), modified=1)
    logs = watch(tmp_path)

    path.write_text(line(text))

    assert texts(logs) == [text]


def test_a_rotated_file_is_followed(tmp_path):
    path = append(tmp_path / "tpu_driver.ERROR", line("old"))
    logs = watch(tmp_path)

    append(path, line("before", second=1)).rename(tmp_path / "tpu_driver.ERROR.1")
    append(path, line("after", second=2))

    assert texts(logs) == ["before", "after"]


def test_news_is_the_bounded_end_of_a_huge_file_among_many(tmp_path):
    for pid in range(2, 300):
        append(tmp_path / name(pid=pid), line("old", second=59), modified=pid)
    logs = watch(tmp_path)
    with (tmp_path / name()).open("wb") as file:
        file.seek(1 << 36)
        file.write("".join(line(f"{'x' * 300} {n}", second=n / 100) for n in range(3000)).encode() + b"\xff")

    news = logs.news()

    assert NEWS_LIMIT / 2 < len(news) <= NEWS_LIMIT
    assert news.startswith("E0511") and " 2999" in news.splitlines()[-1] and "old" not in news


@pytest.mark.parametrize(
    ("clues", "severity"),
    [
        (["core 0 stopped"], "W"),
        (["TPU session error from worker 10.0.0.7:8471", "SLICE_FAILURE_CHIP_DRIVER_ERROR"], "E"),
    ],
    ids=["an error among warnings", "a session's end among errors"],
)
def test_a_flood_does_not_push_out_the_cause(tmp_path, clues, severity):
    logs = watch(tmp_path)
    flood = [line(f"cancelled {n}", severity, 1 + n / 100) for n in range(1000)]

    append(tmp_path / name("WARNING"), "".join([*map(line, clues), *flood]))

    assert texts(logs)[: len(clues)] == clues
    assert texts(logs)[-1] == "cancelled 999" and len(logs.news()) <= NEWS_LIMIT


def test_what_is_not_this_hosts_log_is_neither_read_nor_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limit, "MOST_FILES", 1)
    logs = watch(tmp_path)
    for other in ("notes.txt", "tpu_driver.ERROR.saved", name(host="another-pod")):
        append(tmp_path / other, line("not ours"), modified=1)
    os.mkfifo(tmp_path / name(pid=2))
    (tmp_path / name(pid=3)).mkdir()
    (tmp_path / name(pid=4)).symlink_to("notes.txt")
    append(tmp_path / name(), line("ours"))
    before = set(tmp_path.iterdir())

    logs.prune()

    assert (texts(logs), set(tmp_path.iterdir())) == (["ours"], before)


@pytest.mark.parametrize("folder", ["missing", "file", "loop", "nul\0"])
def test_a_folder_that_cannot_be_listed_has_no_news(tmp_path, folder):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    logs = watch(tmp_path / folder)

    logs.prune()

    assert logs.news() == ""


@pytest.mark.parametrize(("setting", "news"), [("", ["default"]), ("disabled", [])])
def test_the_default_folder_and_disabled_logging(tmp_path, monkeypatch, setting, news):
    monkeypatch.setattr(log_files, "DEFAULT_FOLDER", str(tmp_path / "default"))
    monkeypatch.chdir(tmp_path)
    logs = watch(setting)

    for folder in ("default", "disabled"):
        (tmp_path / folder).mkdir()
        append(tmp_path / folder / name(), line(folder))

    assert texts(logs) == news


@pytest.mark.parametrize(("limit", "value"), [("MOST_FILES", 3), ("FOLDER_BYTES", 224 * KIB)])
def test_the_oldest_files_go_unless_they_are_open(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(size_limit, limit, value)
    files = [append(tmp_path / name(pid=9 - age), "x" * 64 * KIB, modified=age) for age in range(1, 9)]

    with files[0].open("a"):
        watch(tmp_path).prune()

    assert set(tmp_path.iterdir()) == {files[0], *files[-3:]}


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_file_in_use_is_bounded_and_keeps_its_writer_and_its_end(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(size_limit, "FILE_BYTES", 64 * KIB)
    path = tmp_path / name("INFO")
    with path.open(mode, buffering=0) as writer:
        writer.write((line("chatter", "I") * 20000 + line("old")).encode())
        logs = watch(tmp_path)
        logs.prune()
        assert logs.news() == ""

        writer.write((line("chatter", "I") * 20000 + line("before", second=1)).encode())
        logs.prune()
        writer.write(line("after", second=2).encode())

    assert path.stat().st_blocks * 512 <= 80 * KIB
    assert texts(logs) == ["before", "after"]
