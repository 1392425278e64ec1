"""What decisions need to know of a namespace's claim `tpusystem-runs`."""

from dataclasses import dataclass
from typing import Any

from tpusystem.api.storage import flaw_of_claim, is_a_bucket, is_bound
from tpusystem.api.system_status import MountedClaim


@dataclass(frozen=True, slots=True)
class NamespaceStorage:
    claim: MountedClaim
    flaw: str | None = None
    """Why no new pod can mount it."""
    is_bound: bool = True

    @classmethod
    def of(cls, raw: dict[str, Any]) -> "NamespaceStorage":
        claim = MountedClaim(uid=raw["metadata"]["uid"], bucket=is_a_bucket(raw))
        return cls(claim, flaw_of_claim(raw), is_bound(raw))
