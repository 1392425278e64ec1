"""Recognizes files that hold credentials. Whoever can read a namespace's ConfigMaps can read what is sent."""

import re
from pathlib import Path

_NAMES = re.compile(
    r"""(^|/)(
        [^/]*\.env | \.env(rc)? | \.env(rc)?[._-](?!([^/]*[._-])?(example|sample|template|dist)$)[^/]*
        | [._]netrc | \.git-credentials | \.pypirc | \.pgpass | \.boto | \.s3cfg | \.vault-token
        | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]*\.(p12|pfx|ppk)
        | \.ssh | \.gnupg | \.aws | \.azure | \.kube | \.config/gcloud | \.config/gh | \.docker/config\.json
        | \.?huggingface/(stored_)?tokens? | kaggle\.json | \.streamlit/secrets\.toml
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
# Keys are saved under any name, so small files of these kinds are read.
_READ = re.compile(r"(^|/)\.?[^./]*$|\.(json|pem|key|p8|txt|ya?ml|conf|config|bak|old)$", re.IGNORECASE)
_LARGEST_KEY = 32 * 1024
_CONTENTS = re.compile(
    rb"""-----BEGIN[ A-Z]*PRIVATE\ KEY[ A-Z]*-----(\s|\\[rn])+([A-Za-z0-9+/]{40}|Proc-Type)
    | "(refresh_token|client_secret)"\s*:\s*"[\w/.~+-]{20}
    | client-key-data:\s*"?[A-Za-z0-9+/]{40}
    | aws_secret_access_key\s*=\s*[A-Za-z0-9+/]{40}
    | :_auth(Token)?\s*=\s*[\w+/-]{20}""",
    re.VERBOSE,
)


def is_named_like_credentials(name: str) -> bool:
    """`name` is a file's or a folder's path, with forward slashes."""
    return bool(_NAMES.search(name))


def is_among_credentials(name: str) -> bool:
    """Also by the name of a folder that it is in."""
    return any(is_named_like_credentials(path.as_posix()) for path in (Path(name), *Path(name).parents))


def holds_a_key(name: str, path: str, size: int) -> bool:
    if size > _LARGEST_KEY or not _READ.search(name):
        return False
    # Without its zero bytes, ASCII in UTF-16 is ASCII.
    return bool(_CONTENTS.search(Path(path).read_bytes().replace(b"\0", b"")))
