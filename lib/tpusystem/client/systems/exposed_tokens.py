"""Refuses a run that would hold a token as plain text, where every viewer of the namespace could read it."""

import os
import re
from collections.abc import Iterator, Mapping

from tpusystem.client.kube.server import Resource
from tpusystem.model.errors import InvalidSpec

_KNOWN_TOKENS = {
    "a Hugging Face token": r"hf_[A-Za-z0-9]{30}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{40}",
    "a GitLab token": r"glpat-[\w-]{20}",
    "a Weights & Biases key": r"wandb_v1_\w{40}",
    "an API key": r"sk-(?:ant|proj|svcacct)-[\w-]{40}|sk-[A-Za-z0-9]{32}|AIza[\w-]{35}",
    "a Google access token": r"ya29\.[\w.-]{40}",
    "a Slack token": r"xox[abeprs]-\d+-[\w-]{20}",
    "a PyPI token": r"pypi-AgE[\w-]{40}",
    "a JSON Web Token": r"eyJ[\w-]{8,4096}\.eyJ[\w-]{8,8192}\.[\w-]{16}",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?:\s|\\n){1,8}[A-Za-z0-9+/]{40}",
    # `$NAME`, `{name}` and `%s` are placeholders, not passwords.
    "a URL with a password": r"[a-z+]{2,20}://[^\s/@:]{0,256}:[^\s/@${}%<*][^\s/@]{0,2048}@(?!sha256:)\w",
}
_KNOWN = {kind: re.compile(rf"(?<![A-Za-z0-9])(?:{pattern})") for kind, pattern in _KNOWN_TOKENS.items()}

_NAME_OF_A_CREDENTIAL = re.compile(
    r"(?:(?:^|_)(?:TOKEN|SECRET)|PASSWORD|PASSWD|PASSPHRASE|(?:API|SECRET|ACCESS|PRIVATE|ACCOUNT)_?KEY)$"
)
# These names are a language model's special tokens or switches, not credentials.
_NAME_OF_A_SETTING = re.compile(
    r"(?:^|_)(?:BOS|EOS|EOT|EOD|PAD|PADDING|UNK|SEP|CLS|MASK|STOP|START|END|FIRST|LAST|NEXT|PER|BY|IMAGE"
    r"|SPECIAL|PREFIX|SUFFIX|PLACEHOLDER|TRIGGER|THINK)_TOKEN$"
)
_NAME_OF_A_KEY = re.compile(r"_(?:KEY|PAT|PASS)$")
_NAME_OF_AN_IDENTIFIER = re.compile(r"CACHE|RNG|RANDOM|SEED|RUN|JOB|PUBLIC|DATA|SORT|PARTITION|OBJECT")
_RANDOM_TEXT = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[A-Za-z0-9+/]{24,}={0,2}")
_SETTING = re.compile(
    r"|true|false|yes|no|on|off|none|null|auto|empty|dummy|unused|-?[0-9]{1,5}"
    r"|<[^<>]*>|\[\w*\]|(?:~|\.{1,2})?/(?:[\w.-]+/)+[\w.-]+|(?:gs://|projects/)\S+",
    re.IGNORECASE,
)
# A shorter value is too likely to turn up in a command by chance.
_SHORTEST_SEARCHED = 12


def refuse_exposed_tokens(spec: Resource, own_values: Mapping[str, str]) -> None:
    """Raises `InvalidSpec`, whose message never has the token."""
    for variable in spec.get("env", ()):
        if _is_credential(name := variable["name"], variable.get("value", "")):
            raise InvalidSpec(_refusal(f"{name} looks like a token or a password", _as_a_secret(name)))
    in_the_shell = {name: value for name, value in os.environ.items() if _is_credential(name, value)}
    private = {
        name: value for name, value in (in_the_shell | dict(own_values)).items() if _is_distinct(value)
    }
    for place, text, variable_name in _texts(spec):
        found = next((name for name, value in private.items() if value in text), None)
        kind = next((kind for kind, pattern in _KNOWN.items() if pattern.search(text)), None)
        if found or kind:
            what = f"the value of your {found}" if found else f"what looks like {kind}"
            advice = _as_a_secret(variable_name) if variable_name else _through_a_variable(found or "TOKEN")
            raise InvalidSpec(_refusal(f"{place} has {what}", advice))


def _is_credential(name: str, value: str) -> bool:
    name, value = name.upper(), value.strip()
    if _SETTING.fullmatch(value) or _NAME_OF_A_SETTING.search(name):
        return False
    if _NAME_OF_A_CREDENTIAL.search(name):
        return True
    is_a_key = _NAME_OF_A_KEY.search(name) and not _NAME_OF_AN_IDENTIFIER.search(name)
    return bool(is_a_key and _RANDOM_TEXT.fullmatch(value))


def _is_distinct(value: str) -> bool:
    """People also keep names and folders as secrets, and those may well be part of a command."""
    return len(value) >= _SHORTEST_SEARCHED and bool(re.search("[0-9A-Z]", value)) and value[0] != "/"


def _texts(spec: Resource) -> Iterator[tuple[str, str, str | None]]:
    """Yields where each text is, the text, and the variable's name if it is a variable's value."""
    for variable in spec.get("env", ()):
        yield f"The variable {variable['name']}", variable.get("value", ""), variable["name"]
    yield "The command", "\n".join(spec["command"]), None
    yield "The setup command", "\n".join(spec.get("setup", ())), None
    for path, text in spec.get("files", {}).items():
        yield f"The inline file {path}", text, None


def _refusal(finding: str, advice: str) -> str:
    return f"{finding}, and a run is stored as plain text that the namespace's viewers can read. {advice}"


def _as_a_secret(name: str) -> str:
    return f'Export it, and pass --secret {name}; in Python, secrets=["{name}"].'


def _through_a_variable(name: str) -> str:
    return (
        f"Pass it with --secret {name}, and have the program read that variable. "
        f"For an argument, leave it to the workers' shell: sh -c '... \"${name}\"'"
    )
