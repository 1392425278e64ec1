"""Recognizes files that hold credentials. Whoever can read a namespace's ConfigMaps can read what is sent."""

import re
from pathlib import Path

_NAMES = re.compile(
    r""".*\.(env|p12|pfx|ppk) | \.envrc | \.env(rc)?[._-](?!(.*[._-])?(example|sample|template|dist)$).*
    | [._]netrc | \.git-credentials | \.pypirc | \.pgpass | \.boto | \.s3cfg | \.vault-token | kaggle\.json
    | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | \.ssh | \.gnupg | \.aws | \.azure | \.kube""",
    re.VERBOSE | re.IGNORECASE,
)
# This matches the names that editors and file managers give to a copy.
_COPY = re.compile(
    r"\.(.+)\.sw[a-p]|#(.+)#|(.+?)(?:~|\.~\d+~|\.(?:bak|orig|old|save)|(?: -)? copy(?: \d+)?| \(\d+\))", re.I
)
_ENDINGS = (
    *("/.config/gcloud", "/.config/gh", "/.docker/config.json", "/.streamlit/secrets.toml"),
    *("/huggingface/token", "/huggingface/stored_tokens", "/.huggingface/token"),
)
# Keys are saved under any name, so small files of these kinds are read.
_READ = re.compile(
    r"\.?[^.]*|.*\.(json|pem|key|p8|txt|ya?ml|toml|ini|cfg|sh|conf|config|bak|old)", re.IGNORECASE
)
_LARGEST_KEY = 32 * 1024
# The patterns are kept separate, because one that starts with plain text is searched many times faster.
_CONTENTS = [
    re.compile(pattern)
    for pattern in (
        rb"-----BEGIN[ A-Z]*PRIVATE KEY[ A-Z]*-----(\s|\\[rn])+([A-Za-z0-9+/]{40}|Proc-Type)",
        rb'refresh_token"\s*:\s*"[\w/.~+-]{20}',
        rb'client_secret"\s*:\s*"[\w/.~+-]{20}',
        rb'client-key-data:\s*"?[A-Za-z0-9+/]{40}',
        rb"aws_secret_access_key\s*=\s*[A-Za-z0-9+/]{40}",
        rb":_auth\s*=\s*[\w+/-]{20}",
        rb'_authToken\s*=\s*"?[\w+/-]{8}',
        rb"hf_[A-Za-z]{34}\b",
        rb"gh[pousr]_[A-Za-z0-9]{36}\b",
        rb"github_pat_\w{82}",
        rb"wandb_v1_\w{40}",
        rb"sk-(ant-api|proj-)[\w-]{80}",
    )
]


def is_named_like_credentials(name: str) -> bool:
    """`name` is a file's or a folder's path, with forward slashes."""
    return any(
        _NAMES.fullmatch(one.rpartition("/")[2]) or f"/{one}".endswith(_ENDINGS) for one in _originals(name)
    )


def is_among_credentials(name: str) -> bool:
    """Whether the file, or any folder above it, is named like credentials."""
    return any(is_named_like_credentials(path.as_posix()) for path in (Path(name), *Path(name).parents))


def holds_a_key(name: str, path: str, size: int) -> bool:
    is_read = (_READ.fullmatch(one.rpartition("/")[2]) for one in (name, *_originals(name)))
    if size > _LARGEST_KEY or not any(is_read):
        return False
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path takes longer than the reading
        # Removing the zero bytes turns ASCII text in UTF-16 into plain ASCII.
        content = file.read().replace(b"\0", b"")
    return any(pattern.search(content) for pattern in _CONTENTS)


def _originals(name: str) -> list[str]:
    """Returns the paths that the file may be a copy of, or else its own path."""
    folder, slash, own_name = name.rpartition("/")
    if not (copy := _COPY.fullmatch(own_name)):
        return [name]
    # Vim's `.env.swp` is the copy of `env` or of `.env`.
    names = [copy[1], f".{copy[1]}"] if copy[1] else [copy[2] or copy[3]]
    return [f"{folder}{slash}{one}" for one in names]
