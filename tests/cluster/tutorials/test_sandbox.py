"""Runs the commands of the sandbox tutorial, and compares their output with what the page shows."""

import os
import re
import shutil
import subprocess
import sys

from tests.environments import ROOT
from tpusystem_sandbox.sandbox import Sandbox

PAGE = ROOT / "docs/tutorials/sandbox.md"
END_OF_STEP = "=== end of step ==="
VARYING_NUMBER = r"(?:(?<=step )|(?<=loss )|(?<=Worker ))[\d.]+"


def steps_of(page):
    """Each block of commands, with the lines that the page shows of its output."""
    steps = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "sh":
            steps.append((block, []))
        else:
            steps[-1][1].extend(block.splitlines())
    return steps


def comparable(line):
    return re.sub(VARYING_NUMBER, "N", " ".join(line.split()))


def is_in(shown, output):
    """On the page, `...` stands for any text."""
    pattern = ".*".join(map(re.escape, comparable(shown).split("...")))
    return any(re.fullmatch(pattern, comparable(line)) for line in output.splitlines())


def clone_in(folder):
    """It has what the page uses of a clone, with the tests' own environment as its `.venv`."""
    shutil.copytree(ROOT / "examples/train", folder / "examples/train")
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "lib"):
        (folder / name).symlink_to(ROOT / name)
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


def test_the_commands_work_and_print_what_the_page_shows(tmp_path):
    steps, sandbox = steps_of(PAGE), tmp_path / "sandbox"
    script = "".join(f"{commands}echo '{END_OF_STEP}'\n" for commands, _ in steps)
    # make only prints its commands, because it must not reinstall the environment that the tests run in.
    variables = os.environ | {"TPUSYSTEM_SANDBOX": str(sandbox), "MAKEFLAGS": "n"}

    try:
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=clone_in(tmp_path / "clone"),
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        if is_left_up := Sandbox.exists(sandbox):
            Sandbox(sandbox).down()

    assert (done.returncode, is_left_up) == (0, False), done.stdout
    outputs = done.stdout.split(END_OF_STEP)[:-1]
    for (_, shown), output in zip(steps, outputs, strict=True):
        assert [line for line in shown if not is_in(line, output)] == [], output
    restored = int(re.search(r"restored step (\d+)", done.stdout)[1])
    assert restored > 0
    assert f"\nstep {restored + 1} loss" in done.stdout.partition("restored step")[2]
    assert "SLICE_FAILURE_CHIP_DRIVER_ERROR" in done.stdout
