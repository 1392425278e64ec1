"""What pods get of this machine's way to the outside: its name servers, and its package indexes."""

import configparser
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tpusystem_sandbox.kubelet.image import Mount

OFFLINE = "TPUSYSTEM_SANDBOX_OFFLINE"
"""If it is set as the sandbox starts, pods resolve no name but the cluster's own."""

# There is no cloud in the sandbox, and on a cloud machine these would hand out that machine's identity.
_METADATA_NAMES = (
    *("metadata", "metadata.google.internal", "metadata.goog"),
    *("instance-data", "instance-data.ec2.internal", "metadata.azure.com", "metadata.tencentyun.com"),
)
# No TCP connection can be made to the broadcast address, so nothing is sent.
NO_METADATA = " ".join(["255.255.255.255", *(name + end for name in _METADATA_NAMES for end in ("", "."))])

_PIP_SETTINGS = (
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "trusted-host",
    "cert",
    "proxy",
    "timeout",
)
_VARIABLES = re.compile(
    r"PIP_((EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST|CERT|PROXY|(DEFAULT_)?TIMEOUT)"
    r"|UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|INSECURE_HOST|NATIVE_TLS|HTTP_TIMEOUT)"
    r"|HF_(ENDPOINT|HUB_(DISABLE_XET|DOWNLOAD_TIMEOUT|ETAG_TIMEOUT))"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|(?i:https_proxy|no_proxy)"
)


@dataclass(frozen=True)
class Outside:
    name_servers: tuple[str, ...] = ()
    """Lines of resolv.conf."""
    variables: dict[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()

    @classmethod
    def of_this_machine(cls) -> "Outside":
        if os.environ.get(OFFLINE):
            return cls()
        variables = _pip_settings() | {
            name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)
        }
        mounts = [Mount(path, path) for path in sorted(set(_local_paths(variables)))]
        uv_settings = (
            path for path in (_settings() / "uv/uv.toml", Path("/etc/uv/uv.toml")) if path.is_file()
        )
        mounts += [Mount(path, Path("/etc/uv/uv.toml")) for path in uv_settings][:1]
        resolver = Path("/etc/resolv.conf")
        lines = resolver.read_text().splitlines() if resolver.exists() else []
        # Without the search domains, a name of the cluster's never stands for one of this machine's network.
        return cls(tuple(line for line in lines if line.startswith("nameserver")), variables, tuple(mounts))


def _settings() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_settings() -> dict[str, str]:
    files: list[str | Path] = [
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        Path.home() / ".pip/pip.conf",
        _settings() / "pip/pip.conf",
    ]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error):  # pip itself reports that.
        parser.read([*files, os.environ.get("PIP_CONFIG_FILE", os.devnull)])
    sections = (parser[name] for name in ("global", "install") if name in parser)
    settings = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    return {
        f"PIP_{key.upper().replace('-', '_')}": " ".join(settings[key].split())
        for key in _PIP_SETTINGS
        if key in settings
    }


def _local_paths(variables: dict[str, str]) -> Iterator[Path]:
    """The indexes and certificates that are files here."""
    for word in (word for value in variables.values() for word in value.split()):
        path = Path(url2pathname(urlsplit(word).path)) if word.startswith("file:") else Path(word)
        # An index's pages usually link to files beside its folder.
        path = path.parent if path.name == "simple" else path
        if (
            path.is_absolute()
            and path.exists()
            and len(path.parts) > 2
            and not path.is_relative_to("/etc/ssl")
        ):
            yield path
