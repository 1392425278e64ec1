"""Where libtpu names a culprit while the process lives on. The formats come from Google's guides."""

import re

from tpusystem.model.observations import MOST_ACCUSED, Accusation, AccusationKind

_WORDS_LIMIT = 400
_DIGEST = re.compile(
    r"Potential cause: *(?P<cause>.*)\s+(?:[IWEF]\d{4,8} [^\]\n]*\] +)?"
    r"Potential culprit workers:(?P<hosts>.*)",
    re.IGNORECASE,
)
# A cause is written as its constant or in words, depending on the release.
_KINDS = {
    re.compile(r"bad (tpu|sc|sparse|tensor)|\bici\b"): AccusationKind.CHIP,
    re.compile(r"network"): AccusationKind.NETWORK,
    re.compile(r"input stall|not queued|unrecoverable"): AccusationKind.HOST,
    re.compile(r"fingerprint|different module|inconsistent"): AccusationKind.PROGRAM,
}
_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]{0,251}[A-Za-z0-9])?", re.ASCII)
_CORRUPTION = re.compile(r"\[XLA_SDC_CHECKER\] chip ?\[.*checksum does not match.*")


def hang_digest(log: str) -> Accusation | None:
    """Megascale's latest."""
    if not (digests := list(_DIGEST.finditer(log))):
        return None
    cause, hosts = digests[-1]["cause"].strip(), digests[-1]["hosts"].strip()
    plain = cause.lower().replace("_", " ")
    kind = next((kind for words, kind in _KINDS.items() if words.search(plain)), AccusationKind.UNKNOWN)
    words = f"Potential cause: {cause}; Potential culprit workers: {hosts}"[:_WORDS_LIMIT]
    return Accusation(kind, words, tuple(dict.fromkeys(_NAME.findall(hosts)))[:MOST_ACCUSED])


def corruption(log: str) -> str | None:
    """The first line in which the checker for silent data corruption got two results for one operation."""
    found = _CORRUPTION.search(log)
    return found[0].strip()[:_WORDS_LIMIT] if found else None
