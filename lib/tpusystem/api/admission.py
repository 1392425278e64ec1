"""The CEL rules with which the API server refuses bad input at `kubectl apply`."""

from collections.abc import Iterable
from typing import Any

from tpusystem.api.common import rules
from tpusystem.model.catalog import ACCELERATOR_PATTERN, GENERATIONS, MAX_HOSTS, TOPOLOGY_PATTERN
from tpusystem.model.commands import AGENT_VARIABLE_PATTERN, READ_AT_START
from tpusystem.model.errors import listed

TOO_MANY_HOSTS = (
    f"A system may have at most {MAX_HOSTS:,} hosts in all. Use fewer slices or a smaller topology."
)
TOO_LATE_FOR_WARM = (
    f"A Warm run cannot set {listed((f'{prefix}*' for prefix in READ_AT_START), 'or', limit=9)} variables: "
    "the runtime has already read them. Set them in the system's spec.template, or use start: Primed "
    "or Fresh."
)
SET_BY_THE_AGENT = (
    "A run cannot set TPUSYSTEM_* variables or those that give a worker its place in the slice. Remove them."
)

ONE_DESTINATION = "A run needs either a system or a systemSelector, and cannot have both."

KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
FIXED_UNDER_KUEUE = "Kueue admits a system's pods as one group of a fixed size, so {} cannot be used with it."

MAX_INLINE_BYTES = 512 * 1024
TOO_MUCH_INLINE = (
    f"The run's command, variables and files are over {MAX_INLINE_BYTES >> 10} KiB together. "
    "Send large code with `kubectl tpu run`, or put it in the image."
)


def _inline_limit(sizes: str) -> dict[str, Any]:
    """The limit is on each field, not their sum, so that a larger run that is stored can be cancelled."""
    return rules({"rule": f"self.map(x, {sizes}).sum() <= {MAX_INLINE_BYTES}", "message": TOO_MUCH_INLINE})


COMMAND = _inline_limit("size(x)")
ENV = _inline_limit("size(x.value)")
FILES = _inline_limit("size(x) + size(self[x])")


def _spelling(pattern: str, subject: str, problem: str) -> dict[str, Any]:
    return rules(
        {
            "rule": f"self.matches('{pattern}')",
            "messageExpression": f'"The {subject} \'" + self + "\' {problem}"',
        }
    )


ACCELERATOR = _spelling(
    ACCELERATOR_PATTERN,
    "accelerator",
    f"is unknown. Use {listed((generation.name for generation in GENERATIONS), 'or')}, "
    "GKE's label value or machine type, or a size such as v5litepod-16.",
)
TOPOLOGY = _spelling(
    TOPOLOGY_PATTERN, "topology", "is malformed. Write the chips along each axis, as in 4x4 or 2x2x4."
)

_AXES = "self.topology.findAll('[0-9]+', 3)"
_CHIPS_OF_TOPOLOGY = (
    f"double({_AXES}[0]) * double({_AXES}[1]) * (size({_AXES}) > 2 ? double({_AXES}[2]) : 1.0)"
)
_SIZE = "self.accelerator.find('-[0-9]+')"
_ONE_CORE = "|".join(name for g in GENERATIONS if g.cores_per_chip == 1 for name in g.names)
_CHIPS_OF_SIZE = f"-double({_SIZE}) / (self.accelerator.matches('(?i){_ONE_CORE}') ? 1.0 : 2.0)"
_CHIPS = (
    f"(has(self.topology) ? (size({_AXES}) < 2 ? 1.0 : {_CHIPS_OF_TOPOLOGY}) "
    f": {_SIZE} == '' ? 1.0 : {_CHIPS_OF_SIZE})"
)

SYSTEM = rules(
    {
        "rule": f"{_CHIPS} / (has(self.chipsPerHost) ? double(self.chipsPerHost) : 4.0) "
        f"* double(self.slices + self.spareSlices) <= {MAX_HOSTS}.0",
        "message": TOO_MANY_HOSTS,
    }
)


def run_rules(fixed_fields: Iterable[str]) -> dict[str, Any]:
    return rules(
        *(
            {
                "rule": f"has(self.{name}) == has(oldSelf.{name}) "
                f"&& (!has(self.{name}) || self.{name} == oldSelf.{name})",
                "message": f"A run's {name} cannot be changed; only cancel and priority can. "
                "Create a new run instead.",
            }
            for name in fixed_fields
        ),
        {"rule": "(size(self.system) > 0) != has(self.systemSelector)", "message": ONE_DESTINATION},
        {
            "rule": "self.start != 'Warm' || !has(self.env) "
            f"|| !self.env.exists(v, v.name.matches('^({'|'.join(READ_AT_START)})'))",
            "message": TOO_LATE_FOR_WARM,
        },
        {
            "rule": f"!has(self.env) || !self.env.exists(v, v.name.matches('{AGENT_VARIABLE_PATTERN}'))",
            "message": SET_BY_THE_AGENT,
        },
    )
