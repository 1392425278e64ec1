import asyncio
import errno
import os
import resource

from tpusystem_agent.failures import chips, diagnosis


def test_it_waits_while_a_chip_is_busy_and_for_no_other_error(tmp_path, monkeypatch):
    """No ordinary file gives EBUSY, so the kernel's answers are scripted."""
    for name in ("0", "vfio"):
        (tmp_path / name).touch()
    answers = [errno.EBUSY, errno.EBUSY, errno.EACCES, errno.EBUSY]

    def refuse(path, flags):
        assert path.name == "0"
        raise OSError(answers.pop(0), "scripted")

    monkeypatch.setattr(os, "open", refuse)
    asyncio.run(chips.wait_until_free(tmp_path))

    assert answers == [errno.EBUSY]


def test_a_chip_that_cannot_be_mapped_is_told_from_a_busy_one_with_libtpus_words():
    unmappable = diagnosis.of_runtime_error("INTERNAL: Couldn't mmap: Cannot allocate memory")
    forbidden = diagnosis.of_runtime_error("open(/dev/vfio/0): Permission denied")
    busy = diagnosis.of_runtime_error("open(/dev/vfio/0): Device or resource busy")

    assert [fault.reason for fault in (unmappable, forbidden, busy)] == [
        *["DeviceInaccessible"] * 2,
        "DeviceBusy",
    ]
    assert f"the user {os.geteuid()}:{os.getegid()} with" in unmappable.message
    assert unmappable.message.endswith("libtpu said: INTERNAL: Couldn't mmap: Cannot allocate memory")


def test_access_is_described_by_the_memlock_limit_and_the_devices_mode(tmp_path, monkeypatch):
    (tmp_path / "0").touch(0o600)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (65536, 65536))

    assert f"a memlock limit of 64 KiB, and {tmp_path}/0 is -rw-------" in chips.describe_access(tmp_path)
