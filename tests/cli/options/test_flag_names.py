"""Every flag that becomes a field is given bad values, and the error must speak of the flag."""

import re

import pytest
import typer

from tests.client.api_server import ApiServer
from tpusystem.api.run import RunSpec
from tpusystem.api.system_spec import SystemSpec
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.app import app

FIELDS = {**RunSpec.model_fields, **SystemSpec.model_fields}
MANIFEST_WORDS = re.compile("|".join([r"spec\.", *(f"{n}|{f.alias}" for n, f in FIELDS.items() if "_" in n)]))
RUN = ["run", "demo", "--no-files", "--detach"]
COMMANDS = {
    "run": (RUN, ["--", "true"]),
    "run --rm": (["run", "--rm", "--accelerator=v5e-4", "--no-files"], ["--", "true"]),
    "init": (["init", "new", "--accelerator=v5e-4", "--no-wait"], []),
    "init again": (["init", "demo", "--accelerator=v5e-4", "--no-wait"], []),
}


class Accepted(InvalidSpec):
    pass


@pytest.fixture
def client(monkeypatch):
    """Whatever would be written ends the command."""

    def refuse(path, *_, **__):
        if not path.endswith("selfsubjectreviews"):
            raise Accepted("accepted")
        return {"status": {"userInfo": {"username": "user-a"}}}

    (server := ApiServer()).system()
    for method in ("create", "patch"):
        monkeypatch.setattr(server.client.server, method, refuse)
    monkeypatch.setattr(
        "tpusystem.client.kube.kubeconfig.find_server", lambda *_: (server.client.server, "default")
    )
    return server.client


def flags_with_values(command):
    options = typer.main.get_command(app).get_command(None, command).params
    return [one.opts[0] for one in options if one.opts[0].startswith("--") and not one.is_flag]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_error_speaks_of_a_manifest(tpu, client, command):
    before, after = COMMANDS[command]
    named = set()
    for flag in set(flags_with_values(before[0])) - {"--namespace", "--workers", "--include", "--template"}:
        for value in ("0", "999999999d", "", "/x"):
            error = tpu(*before, f"{flag}={value}", *after).err
            assert not MANIFEST_WORDS.search(error), f"{flag}={value[:20]}"
            named |= {flag} if error.startswith(f"Error: {flag}") else set()

    assert named >= ({"--timeout", "--ttl"} if before[0] == "run" else {"--slices", "--runs-folder"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*RUN, "--timeout=0", "--", "true"], "--timeout must be at least 1 s, not 0."),
        ([*RUN, "--restart-on-exit-code=256", "--", "true"], "--restart-on-exit-code must be at most 255,"),
        ([*RUN, "-e", "=1", "--", "true"], "--env's name"),
        ([*RUN, "--", "x" * 100_001], "The command can have at most 100,000 characters."),
        (["init", "new", "--accelerator=v5e-16", "--slices=2", "--node-pool=a"], "but --node-pool names 1."),
        (["init", "new", "--accelerator=v5e-4", "--template=-"], "--template's spec.nodeName is set by"),
        (["init", "new", "--accelerator=v5e-16", "--chips-per-host=8"], "--chips-per-host"),
        ([*RUN, "--min-slices=2", "--", "true"], "--min-slices is 2, but the system has only 1."),
        ([*RUN, "--setup-input=", "--setup=make", "--", "true"], "Error: --setup-input cannot be empty.\n"),
    ],
    ids=range(9),
)
def test_the_flag_is_named(tpu, client, words, message):
    assert message in tpu(*words, input="spec: {nodeName: mine}").err


def test_the_client_names_the_keyword_as_it_was_given(client):
    for call, message in [
        (lambda: client.run("demo", "true", timeout_seconds=0), "timeout_seconds must be at least 1 s"),
        (lambda: client.run("demo", "true", min_slices=2), "min_slices is 2, but"),
        (lambda: client.run("demo", "true", maxRestarts=-1), "maxRestarts must be at least 0"),
        (lambda: client.run("demo", "true", setup_input=["a"]), "setup_input is not a known field"),
        (lambda: client.sweep("demo", "echo {a}", {"a": [1]}, max_parallel=0), "max_parallel must be"),
        (lambda: client.initialize_system("demo", "v5e-4", spare_slices=-1), "spare_slices must be"),
        (lambda: client.initialize_system("new", "v5e-4", runs_folder="/runs"), "runs_folder, '/runs', is"),
    ]:
        with pytest.raises(InvalidSpec, match=f"^{message}"):
            call()
