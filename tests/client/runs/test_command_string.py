import pytest
import urllib3

from tpusystem.client.client import Client
from tpusystem.client.errors import ClusterWarning
from tpusystem.client.kube.server import Server
from tpusystem.client.runs.command_string import split_command
from tpusystem.model.errors import InvalidSpec


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("command", "words"),
    [
        (" python train.py --lr=1e-3 steps=10\n", ["python", "train.py", "--lr=1e-3", "steps=10"]),
        ("sh -c 'a && b > *.log'", ["sh", "-c", "a && b > *.log"]),
        ('sh -c "echo \\"$HOME\\" | wc"', ["sh", "-c", 'echo "$HOME" | wc']),
        (r"find . -exec ls {} \;", ["find", ".", "-exec", "ls", "{}", ";"]),
        ("pip install jax>=0.4,<=0.9", ["pip", "install", "jax>=0.4,<=0.9"]),
        ("train --mesh=(2,2) --axes=[a,b] --only=x$", ["train", "--mesh=(2,2)", "--axes=[a,b]", "--only=x$"]),
    ],
)
def test_plain_words_and_quoted_syntax_are_split(command, words):
    assert split_command(command) == words


@pytest.mark.parametrize(
    ("command", "syntax"),
    [
        ("a && b", "&&"),
        ("a||b", "||"),
        ("cd src; ls", ";"),
        ("a 'x' | b 'y'", "|"),
        ("a >>log", ">>"),
        ("a 2>&1", ">"),
        ("a < input", "<"),
        ("a &", "&"),
        ("a --home=$HOME", "$HOME"),
        ("a $(date)", "$(date"),
        ("a `date`", "`"),
        ("DEBUG=1 python a.py", "DEBUG="),
    ],
)
def test_shell_syntax_is_refused_with_the_fix(command, syntax):
    with pytest.raises(InvalidSpec) as refusal:
        split_command(command)

    assert f"syntax {syntax!r}" in str(refusal.value)
    assert repr(["sh", "-c", command]) in str(refusal.value)


@pytest.mark.parametrize("command", ["ls *.py", "ls ~/data", "ls # all", "ls\npwd"])
def test_what_a_program_may_take_literally_passes_with_a_warning(command):
    with pytest.warns(ClusterWarning, match="No shell reads"):
        assert split_command(command) == command.split()


def test_an_open_quote_is_named():
    with pytest.raises(InvalidSpec, match="No closing quotation"):
        split_command("echo 'a")


def test_the_client_refuses_before_it_asks_the_cluster():
    client = Client(Server("", urllib3.PoolManager(), lambda: None), "default")

    with pytest.raises(InvalidSpec, match="no shell reads it"):
        client.run("demo", "a && b")


def test_the_fix_for_a_flag_is_in_the_flags_own_words():
    with pytest.raises(InvalidSpec, match=r"""^--setup has the shell syntax '\|'.* write --setup "sh -c '"""):
        split_command("make | tee log", "--setup")
