"""The `Slice` resource. The rules are those that GKE documents; the schema and its messages are our own."""

from tpusystem.api.common import Json
from tpusystem.model import cubes

GROUP, VERSION = cubes.API_VERSION.split("/")
NAME = f"slices.{GROUP}"
SLICES = f"/apis/{cubes.API_VERSION}/slices"

_MOST_CHIPS = 9216
_CHIPS_IN_A_CUBE = 64
_SMALL = [topology for topology in cubes.HOSTS_IN if topology != cubes.CUBE]
_IS_SMALL = f"self.topology in {_SMALL}"
_X, _Y, _Z = (f"int(self.topology.split('x')[{axis}])" for axis in range(3))
_CHIPS = f"{_X} * {_Y} * {_Z}"

_RULES_OF_THE_NAME = {
    f"size(self.metadata.name) <= {cubes.LONGEST_SLICE_NAME}": (
        f"the name has at most {cubes.LONGEST_SLICE_NAME} characters"
    ),
    "self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')": (
        "the name begins with a letter, and has only lower-case letters, digits and hyphens"
    ),
}
_RULES_OF_THE_SPEC = {
    "self == oldSelf": "the spec is immutable",
    f"!({_IS_SMALL}) || size(self.partitionIds) == 1": "a topology smaller than a cube takes one partition",
    f"{_IS_SMALL} || ({_X} % 4 == 0 && {_Y} % 4 == 0 && {_Z} % 4 == 0)": (
        f"the topology is one of {', '.join(_SMALL)}, or its sides are multiples of 4"
    ),
    f"{_IS_SMALL} || ({_X} <= {_Y} && {_Y} <= {_Z})": "the topology's sides are in ascending order",
    f"{_CHIPS} <= {_MOST_CHIPS}": f"a Slice has at most {_MOST_CHIPS} chips",
    f"{_IS_SMALL} || {_CHIPS} == {_CHIPS_IN_A_CUBE} * size(self.partitionIds)": (
        "there is one partition id for each cube"
    ),
}


def definition() -> Json:
    spec = {
        "type": "object",
        "required": ["type", "topology", "partitionIds"],
        "properties": {
            "type": {"type": "string", "enum": [cubes.GENERATION]},
            "topology": {
                "type": "string",
                "maxLength": 14,
                "pattern": "^[1-9][0-9]{0,3}(x[1-9][0-9]{0,3}){2}$",
            },
            "partitionIds": {
                "type": "array",
                "minItems": 1,
                "maxItems": 1024,
                "items": {"type": "string", "minLength": 1, "maxLength": 63},
                "x-kubernetes-list-type": "set",
            },
        },
        **_validations(_RULES_OF_THE_SPEC),
    }
    schema = {
        "description": "A simulation of GKE's Slice.",
        "type": "object",
        "required": ["spec"],
        "properties": {
            "spec": spec,
            "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        },
        **_validations(_RULES_OF_THE_NAME),
    }
    columns = {"Topology": ".spec.topology", "State": '.status.conditions[?(@.type=="Ready")].reason'}
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
        "additionalPrinterColumns": [
            {"name": name, "type": "string", "jsonPath": path} for name, path in columns.items()
        ],
    }
    names = {"kind": "Slice", "plural": "slices", "singular": "slice"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME},
        "spec": {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]},
    }


def _validations(rules: dict[str, str]) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in rules.items()]}
