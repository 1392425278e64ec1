"""Picks the cause out of a failed install's output. The last line is usually only a summary."""

import re

_QUOTED = 600
_OF_A_BUILD = re.compile(
    r"^\s+(?:\S+: )?((?:fatal )?error: (?!subprocess-exited|metadata-generation|command ).+"
    r"|[\w.]+(?:Error|Exception): .+)",
    re.MULTILINE,
)
_OF_UV = re.compile(r"^(?:error:|\s*×) .*(?:\n[ \t]+\S.*)*(?:\n\nhint: To update .*)?", re.MULTILINE)
_OF_PIP = re.compile(r"^ERROR: (?!ResolutionImpossible|No matching|Ignored the following).*", re.MULTILINE)
_CONFLICT = re.compile(r"^The conflict is caused by:(?:\n +\S.*)+", re.MULTILINE)
_NETWORK = re.compile(r"connection broken by '(.*)': /\S*$", re.MULTILINE)
_VERSIONS = re.compile(r"\(from versions: (?:[^,)]+, )+?((?:[^,)]+, ){3}[^,)]+)\)")
_BY_A_BACKEND = re.compile(r"Failed to build|subprocess-exited-with-error|metadata-generation-failed")


def cause_in(output: str) -> str:
    parts = _OF_UV.findall(output)[-1:] if "subprocess-exited" not in output else []
    parts += [*_OF_PIP.findall(output)[-1:], *_CONFLICT.findall(output)]
    parts += _NETWORK.findall(output)[-1:]
    if _BY_A_BACKEND.search(output) and (errors := _OF_A_BUILD.findall(output)):
        parts = [errors[-1], *(f"({part.partition(chr(10))[0]})" for part in parts[:1])]
    text = " ".join(" ".join(parts or output.splitlines()[-1:]).split())
    return _VERSIONS.sub(r"(from versions: ..., \1)", text)[:_QUOTED].rstrip(".")
