"""What decisions need to know of a namespace's claim `tpusystem-runs`."""

from dataclasses import dataclass
from typing import Any

from tpusystem.api import buckets
from tpusystem.api.storage import flaw_of_claim, is_bound
from tpusystem.api.system_status import MountedClaim


@dataclass(frozen=True, slots=True)
class NamespaceStorage:
    claim: MountedClaim
    flaw: str | None = None
    """Why no new pod can mount it."""
    is_bound: bool = True

    @classmethod
    def of(cls, raw: dict[str, Any]) -> "NamespaceStorage":
        metadata = raw["metadata"]
        is_bucket = metadata.get("annotations", {}).get(buckets.SIDECAR, "").lower() == "true"
        return cls(MountedClaim(uid=metadata["uid"], bucket=is_bucket), flaw_of_claim(raw), is_bound(raw))
