import asyncio
import errno
import os

from tpusystem_agent import chips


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
