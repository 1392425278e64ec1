"""How Cloud Storage FUSE must mount a bucket that several hosts write to. It has not run on GKE."""

import re
from dataclasses import dataclass
from typing import Any

from tpusystem.model.errors import InvalidSpec, quoted

DRIVER = "gcsfuse.csi.storage.gke.io"
SIDECAR = "gke-gcsfuse/volumes"
"""With this annotation GKE adds the container that serves a pod's buckets."""
POD_ACCOUNT = "hostNetworkPodKSA"
"""With this attribute a pod with `hostNetwork` mounts a bucket as its own service account."""

# Each option, with the other names under which a user may have given it.
_FOR_WRITING = {
    # Orbax renames a checkpoint's folder. In a flat bucket that fails with "Too many open files".
    "rename-dir-limit=200000": ("file-system:rename-dir-limit",),
}
_FOR_SHARING = {
    # Without it, a folder that was uploaded with gcloud is invisible.
    "implicit-dirs": (),
    # Without it, a host sees a stale file for a minute, and on most TPU machines for ever.
    "metadata-cache:ttl-secs:0": (
        "metadata-cache-ttl-secs",
        "metadataCacheTTLSeconds",
        "metadataCacheTtlSeconds",
        "stat-cache-ttl",
        "type-cache-ttl",
    ),
    # Without it, a file that a host has looked for stays missing after another host creates it.
    "metadata-cache:negative-ttl-secs:0": ("metadata-cache-negative-ttl-secs",),
}
# Workers run as the default image's user, or as any other. Even root has no capability to override a mode.
_FOR_ANY_USER = ("uid=65532", "gid=65532", "file-mode=777", "dir-mode=777")

_NAME = re.compile(r"[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9]")
# A comma would start another mount option.
_FOLDER = re.compile(r"(?!\.+$)[-\w.]{1,200}", re.ASCII)


@dataclass(frozen=True)
class Bucket:
    name: str
    folder: str = ""

    @classmethod
    def parse(cls, text: str) -> "Bucket":
        """Reads `NAME`, `gs://NAME` or `gs://NAME/FOLDER`."""
        name, *folders = text.strip().removeprefix("gs://").rstrip("/").split("/")
        if not _NAME.fullmatch(name):
            raise InvalidSpec(
                f"{quoted(text)} is not a Cloud Storage bucket. Write NAME or gs://NAME/FOLDER, where the "
                "name has 3 to 222 lower-case letters, digits, `-`, `_` and `.`."
            )
        if not all(map(_FOLDER.fullmatch, folders)):
            raise InvalidSpec(
                f"The folder in {quoted(text)} cannot be mounted. Use letters, digits, `-`, `_` and `.`, "
                "with one `/` between names."
            )
        return cls(name, "/".join(folders))

    def __str__(self) -> str:
        return f"gs://{self.name}/{self.folder}".rstrip("/")

    @property
    def mount_options(self) -> list[str]:
        only = [f"only-dir={self.folder}"] if self.folder else []
        return [*_FOR_WRITING, *_FOR_SHARING, *_FOR_ANY_USER, *only]


def with_missing_options(volume: dict[str, Any], holds_runs: bool) -> dict[str, Any]:
    """Adds mount options to a template's bucket. The user's options and a data set's caches are kept."""
    match volume:
        case {"csi": {"driver": str(driver), "volumeAttributes": dict(attributes)} as csi}:
            typed = attributes.get("mountOptions", "")
        case _:
            return volume
    # The API server refuses what is of the wrong type, and names it.
    if driver != DRIVER or csi.get("readOnly") or not isinstance(typed, str):
        return volume
    options = list(filter(None, typed.split(",")))
    given = {*map(_name_of, options), *attributes}
    wanted = _FOR_WRITING | (_FOR_SHARING if holds_runs else {})
    options += [
        option for option, aliases in wanted.items() if given.isdisjoint([_name_of(option), *aliases])
    ]
    return volume | {"csi": csi | {"volumeAttributes": attributes | {"mountOptions": ",".join(options)}}}


def uses_the_nodes_account(csi: dict[str, Any]) -> bool:
    """Whether it is a bucket that a pod with `hostNetwork` mounts as its node, unasked."""
    attributes = csi.get("volumeAttributes")
    return csi.get("driver") == DRIVER and isinstance(attributes, dict) and POD_ACCOUNT not in attributes


def with_the_pods_account(volume: dict[str, Any]) -> dict[str, Any]:
    csi = volume.get("csi")
    if not (isinstance(csi, dict) and uses_the_nodes_account(csi)):
        return volume
    return volume | {"csi": csi | {"volumeAttributes": csi["volumeAttributes"] | {POD_ACCOUNT: "true"}}}


def _name_of(option: str) -> str:
    """An option is written as `flag`, `flag=value` or `section:key:value`."""
    name = option.partition("=")[0] if "=" in option else option.rpartition(":")[0] or option
    return name.strip()
