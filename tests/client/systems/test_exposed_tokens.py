import pytest

from tpusystem.client.systems.specs import run_spec
from tpusystem.model.errors import InvalidSpec

# In parts, so that no scanner takes this file for a leak.
HF = "hf_" + "aB3dE" * 7
HEX = "0123456789abcdef" * 2 + "01234567"
PEM = "-----BEGIN " + "PRIVATE KEY-----\n" + "MIIE" * 16


def spec(*variables, **fields):
    env = [dict(zip(("name", "value"), text.split("=", 1), strict=True)) for text in variables]
    return run_spec({"system": "demo", "command": ["true"], "env": env or None, **fields})


def refusal(*variables, **fields):
    with pytest.raises(InvalidSpec, match="--secret") as raised:
        spec(*variables, **fields)
    return str(raised.value)


@pytest.mark.parametrize(
    "variable",
    [
        "HF_TOKEN=abcxyz",
        "hf_token=abcxyz",
        "TOKEN=abcxyz",
        f"WANDB_API_KEY={HEX}",
        f"WANDB_KEY={HEX}",
        "AWS_SECRET_ACCESS_KEY=/x+Ab3/" + "k" * 33,
        "PGPASSWORD=hunter2",
        "DB_PASSWORD=12345678",
        "CLIENT_SECRET=abcxyz",
        f"ANYTHING={HF}",
        f"HEADER=Bearer {HF}",
        "GH=ghp_" + "a1" * 18,
        "LLM=sk-proj-" + "a1" * 24,
        "ID=eyJ" + "a" * 12 + ".eyJ" + "b" * 12 + "." + "c" * 20,
        "ACCOUNT=" + repr({"private_key": PEM}),
        "PIP_INDEX_URL=https://me:hunter2@packages.example/simple",
    ],
)
def test_a_variable_that_looks_like_a_token_is_refused_and_not_shown(variable):
    name, _, value = variable.partition("=")

    message = refusal(variable)

    assert f"--secret {name};" in message
    assert value not in message


@pytest.mark.parametrize(
    "variable",
    [
        "MAX_TOKENS=512",
        "TOKENIZER=gpt2",
        "TOKENIZERS_PARALLELISM=false",
        "EOS_TOKEN=</s>",
        "STOP_TOKEN=END",
        "SOME_TOKEN=<|endoftext|>",
        "MY_TOKEN=[PAD]",
        "FLOPS_PER_TOKEN=6e9",
        "PAD_TOKEN_ID=128001",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "USE_AUTH_TOKEN=True",
        "HF_TOKEN=",
        "HF_TOKEN_PATH=/mnt/token",
        "OPENAI_API_KEY=EMPTY",
        "SSH_PRIVATE_KEY=/mnt/keys/id_rsa",
        "GOOGLE_APPLICATION_CREDENTIALS=/mnt/key.json",
        "DB_SECRET=projects/p/secrets/db/versions/1",
        "PRNG_KEY=42",
        "METRIC_KEY=validation_loss",
        f"CACHE_KEY={HEX}",
        f"REV={HEX}",
        "MODEL=hf_llama_3_70b_instruct_with_a_long_name",
        "TASK=mask-" + "a1" * 20,
        "DEP=git+ssh://git@host.example:team/lib.git@v1",
        "SERVER=http://host.example:8080/@me",
        "INDEX=https://me:${PASSWORD}@packages.example",
        f"IMAGE=docker://python:3.11@sha256:{HEX}",
    ],
)
def test_ordinary_variables_pass(variable):
    assert spec(variable)["env"][0]["value"] == variable.partition("=")[2]


@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["python", "train.py", f"--token={HF}"]},
        {"setup": ["hf", "auth", "login", "--token", HF]},
        {"files": {"key.pem": PEM}},
    ],
    ids=["command", "setup", "files"],
)
def test_a_token_is_refused_wherever_the_run_would_store_it(fields):
    assert HF not in refusal(**fields)


def test_a_token_that_the_shell_put_into_the_command_is_named(monkeypatch):
    command = ["wandb", "login", HEX]
    assert spec(command=command)

    assert "your MINE" in refusal(command=command, secrets={"MINE": HEX})
    monkeypatch.setenv("WANDB_API_KEY", HEX)
    assert "your WANDB_API_KEY" in refusal(command=command)
    assert spec(command=["sh", "-c", 'wandb login "$WANDB_API_KEY"'], secrets=["WANDB_API_KEY"])


def test_a_value_in_place_of_a_secrets_name_is_not_repeated():
    with pytest.raises(InvalidSpec, match="never goes on the command line") as raised:
        spec(secrets=[f"HF_TOKEN={HF}"])

    assert HF not in str(raised.value)
