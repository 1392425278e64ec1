"""Takes out of a bug report what may be secret: variables' values, files, arguments and tokens."""

import re
from dataclasses import dataclass, field
from typing import Any

from tpusystem.api.common import GROUP
from tpusystem.model.reports import LIBTPU_LOG_HEADING

HIDDEN = "(hidden)"

_TOKEN = re.compile(
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?<=[Bb]earer )[\w.~+/=-]{8,}|(?<=://)[^\s/@]+:[^\s/@]+(?=@)"
)
# Shorter values, such as `1` or `true`, are too common in other text to be searched for.
_SHORTEST_SECRET = 8
_MAPS_OF_VALUES = ("files", "volumeAttributes", "options", "values")


@dataclass
class Redactor:
    keep_program_output: bool = False
    _values: set[str] = field(default_factory=set)

    def resource(self, data: Any, remember: bool = False) -> Any:
        """With `remember`, the values of its variables are also taken out of any later `text`."""
        if isinstance(data, list):
            return [self.resource(item, remember) for item in data]
        if not isinstance(data, dict):
            return data
        return {
            key: self._field(key, value, remember) for key, value in data.items() if key != "managedFields"
        }

    def text(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
        return _TOKEN.sub(HIDDEN, text)

    def strings(self, data: Any) -> Any:
        """`text` for every string. In serialized data, folding and escapes would hide a match."""
        if isinstance(data, dict):
            return {key: self.strings(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return list(map(self.strings, data))
        return self.text(data) if isinstance(data, str) else data

    def _field(self, key: str, value: Any, remember: bool) -> Any:
        if key in ("env", "httpHeaders") and isinstance(value, list):
            return [self._variable(entry, remember) for entry in value]
        if key in _MAPS_OF_VALUES and isinstance(value, dict):
            return dict.fromkeys(value, HIDDEN)
        if key == "annotations" and isinstance(value, dict):
            # kubectl and others keep whole copies of the spec here.
            return {name: text if name.startswith(f"{GROUP}/") else HIDDEN for name, text in value.items()}
        if key in ("command", "args", "setup") and isinstance(value, list):
            program = value[:1] if key == "command" and " " not in str(value[:1]) else []
            return program + [HIDDEN] * (len(value) - len(program))
        if key == "ownSecrets" and isinstance(value, dict):
            return {"names": value.get("names"), "sealed": HIDDEN}
        if key in ("excerpts", "smallOutputs") and isinstance(value, list):
            # Tokens cannot be searched for in what is compressed.
            return HIDDEN
        if key == "output" and not self.keep_program_output:
            # libtpu's log may be the only evidence of a fault, and it goes with the pod.
            _, heading, quoted = str(value).rpartition(f"{LIBTPU_LOG_HEADING}\n")
            return f"{HIDDEN}\n{heading}{quoted}" if heading else HIDDEN
        return self.resource(value, remember)

    def _variable(self, entry: Any, remember: bool) -> Any:
        if not isinstance(entry, dict) or "value" not in entry:
            return entry
        if remember and len(str(entry["value"])) >= _SHORTEST_SECRET:
            self._values.add(str(entry["value"]))
        return {**entry, "value": HIDDEN}
