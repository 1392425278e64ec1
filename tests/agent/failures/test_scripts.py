"""Scripts as editors save them."""

import codecs
import subprocess

import pytest

from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_agent.failures import scripts

CLEAN = b"#!/bin/bash\nset -e\necho ran\n"
CRLF = CLEAN.replace(b"\n", b"\r\n")
WAYS = [
    ["./run.sh"],
    ["bash", "run.sh"],
    ["/bin/bash", "-euo", "pipefail", "run.sh", "-c"],
    ["sh", "-c", "SEED=1 ./run.sh --fast | tee log"],
    ["bash", "-lc", "source ./run.sh"],
]


def write(folder, content, mode=0o755):
    (folder / "run.sh").write_bytes(content)
    (folder / "run.sh").chmod(mode)


@pytest.mark.parametrize("command", WAYS, ids=" ".join)
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CRLF, "Windows line ends"),
        (codecs.BOM_UTF8 + CRLF, "line ends"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_the_way_in_which_a_script_was_saved_is_named(tmp_path, command, content, words):
    write(tmp_path, content)

    with pytest.raises(scripts.BadScript, match=rf"run\.sh .*{words}"):
        scripts.check(command, tmp_path, {})


@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [
        (codecs.BOM_UTF8 + CLEAN, 0o755, "byte order mark"),
        (b"#!/opt/conda/bin/python -u\n", 0o755, "the interpreter '/opt/conda/bin/python'"),
        (b"echo ran\n", 0o755, "has no `#!` line"),
        (CLEAN, 0o644, "chmod"),
    ],
)
def test_what_linux_would_refuse_is_named(tmp_path, content, mode, words):
    write(tmp_path, content, mode)

    with pytest.raises(OSError):
        subprocess.run(["./run.sh"], cwd=tmp_path)
    with pytest.raises(scripts.BadScript, match=words):
        scripts.check(["./run.sh"], tmp_path, {})


@pytest.mark.parametrize(
    ("command", "content"),
    [
        *((command, CLEAN) for command in WAYS),
        (["bash", "run.sh"], codecs.BOM_UTF8 + CLEAN),
        (["bash", "run.sh"], CLEAN + b"cat > table.csv <<END\na,b\r\nEND\n"),
        (["sh", "-c", "./run.sh"], b"echo ran\n"),
        (["sh", "-c", "sed -i 's/\\r$//' run.sh && ./run.sh"], CRLF),
        (["python3", "run.sh"], b"#!/usr/bin/env python\r\nprint('ran')\r\n"),
        (["sh", "-c", "echo ran # it's fine"], CRLF),
    ],
)
def test_what_runs_is_not_refused(tmp_path, command, content):
    write(tmp_path, content)

    scripts.check(command, tmp_path, {})

    assert "ran" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


@pytest.mark.parametrize("text", ["cd . && ./run.sh", "for s in run.sh; do bash $s; done"])
def test_a_script_that_fails_later_in_a_command_gets_the_same_words(tmp_path, text):
    write(tmp_path, b"#!/bin/bash\r\necho ran\r\n\r\n")
    command = ["bash", "-c", text]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    fault = Fault(Reason.PROGRAM_FAILED, Evidence.OWN, "exited", done.stderr.decode(), done.returncode)

    assert "Windows line ends" in scripts.with_hint(fault, command, tmp_path).message


@pytest.mark.slow
def test_a_run_fails_before_the_script_has_done_anything(pod):
    result = pod.run("bash", "run.sh", files={"run.sh": CRLF.decode()})

    assert (result.report.fault.reason, result.out) == (Reason.START_FAILED, [])
    assert "run.sh has Windows line ends (CRLF)" in result.report.fault.message
