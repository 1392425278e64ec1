import asyncio
import json
import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.agent.pod import Pod
from tpusystem.model import wire
from tpusystem.model.marks import LineKind
from tpusystem.model.orders import Program
from tpusystem.model.reports import OUTPUT_LIMIT, Attempt, Evidence, Fault, Reason
from tpusystem.model.sealing import KEY_PREFIX, SealedSecrets, seal_key, seal_values
from tpusystem_agent.supervisor.secrets import run_secrets
from tpusystem_agent.supervisor.secrets.mask import Mask
from tpusystem_agent.supervisor.stdio.output import OutputCopier

TOKEN = "hf_4kXq9TzLm2Vw8RbN"
PROGRAM = Program("run", "uid", 1, ("true",), secrets=("KEY",), secrets_version=2)


@pytest.fixture
def mounted(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "SECRETS", str(tmp_path))
    return tmp_path


def test_a_run_waits_for_the_value_that_was_stored_last(mounted):
    def mount(value, version):
        (mounted / "KEY").write_text(value)
        (mounted / wire.SECRETS_VERSION).write_text(version)

    mount("stale", "1")

    assert asyncio.run(run_secrets.read(PROGRAM, lambda _: mount("fresh", "2"))) == {"KEY": "fresh"}


def test_a_key_that_never_comes_is_named(mounted, monkeypatch):
    monkeypatch.setattr(run_secrets, "PATIENCE_SECONDS", -1)

    with pytest.raises(LookupError, match="no secret KEY"):
        asyncio.run(run_secrets.read(PROGRAM, print))


def with_own_secret(owner):
    values, values_key = seal_values({"KEY": TOKEN})
    sealed = SealedSecrets(("KEY",), values, f"{KEY_PREFIX}1", seal_key(values_key, b"key", "first"))
    return replace(PROGRAM, secrets=(), own_secrets=sealed, owner=owner)


def test_an_own_secret_waits_for_its_key_alone_and_never_takes_the_shared_value(mounted):
    (mounted / "KEY").write_text("shared")
    (mounted / wire.SECRETS_VERSION).write_text("1")

    def mount(_):
        (mounted / f"{KEY_PREFIX}1").write_bytes(b"key")

    assert asyncio.run(run_secrets.read(with_own_secret("first"), mount)) == {"KEY": TOKEN}
    with pytest.raises(LookupError, match="somebody else submitted"):
        asyncio.run(run_secrets.read(with_own_secret("second"), print))


def test_an_own_secret_whose_key_is_gone_is_named(mounted, monkeypatch):
    monkeypatch.setattr(run_secrets, "PATIENCE_SECONDS", -1)
    (mounted / "KEY").write_text("shared")

    with pytest.raises(LookupError, match=r"its submitter's KEY .* Submit the run again"):
        asyncio.run(run_secrets.read(with_own_secret("first"), print))


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda text: quote(text, safe="")])
def test_a_secret_is_hidden_as_programs_commonly_print_it(spell):
    password = 'p\\ss/w"ört+='

    assert Mask([password]).of_bytes(spell(password).encode()).strip(b"'\"") == b"***"


def test_numbers_and_identifiers_are_left_alone():
    mask = Mask(["123456"])

    assert mask.of({"loss": "0.123456", "at-123456": "1"}) == {"loss": "0.123456", "at-***": "1"}
    assert mask.of(Attempt("0123456a", 1, warning="123456")) == Attempt("0123456a", 1, warning="***")


def test_a_report_hides_each_line_of_a_secret_even_where_it_was_cut_short():
    mask = Mask([f"-----BEGIN\n{TOKEN}\n", "1"])
    fault = Fault(Reason.PROGRAM_FAILED, Evidence.OWN, f"exited with 1: {TOKEN[:10]}", f"a {TOKEN} b")

    assert mask.of(fault) == Fault(Reason.PROGRAM_FAILED, Evidence.OWN, "exited with 1: ***", "a *** b")


@pytest.mark.parametrize("shift", range(0, len(TOKEN) + 1, 3))
@pytest.mark.parametrize(
    "around", [(2 << 16, 0), (0, OUTPUT_LIMIT)], ids=["a long line's cut", "the tail's start"]
)
def test_no_part_of_a_secret_is_left_at_an_edge(capsys, shift, around):
    before, after = (max(size - shift, 0) for size in around)

    async def copy():
        (output := OutputCopier()).begin(PROGRAM)
        output.mask = Mask([TOKEN])
        os.write(pipe := output.pipe(LineKind.OUT), f"{'.' * before}{TOKEN}{'.' * after}".encode())
        os.close(pipe)
        tail = output.tail()
        output.close()
        return tail

    tail, log = asyncio.run(copy()), capsys.readouterr().out

    assert set(tail) <= set(".*")
    assert log.count("***") == 1 and TOKEN[:3] not in log and TOKEN[-3:] not in log


@pytest.mark.parametrize("is_closed", [True, False])
def test_a_program_cannot_read_the_agents_memory(tmp_path, is_closed):
    left_open = "from tpusystem_agent.supervisor.secrets import run_secrets"
    left_open += "; run_secrets.close_own_memory = lambda: None"
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    kernel_forbids_it = yama.exists() and int(yama.read_text()) > 0

    with Pod(tmp_path).start(before_main="" if is_closed else left_open) as pod:
        result = pod.run("sh", "-c", "true < /proc/$PPID/mem")

    assert ("Permission denied" in "".join(result.err)) == (is_closed or kernel_forbids_it)
