"""A container's variables, by the kubelet's rules: envFrom, then env in order, with $(NAME) expanded."""

import base64
import json
import math
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

from kubernetes.utils.quantity import parse_quantity

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.kubelet.api import Api


class ConfigError(Exception):
    """The pod refers to something that is missing, or that the sandbox cannot supply."""


def expand(text: str, variables: Mapping[str, str]) -> str:
    """`$$` escapes a dollar, and a reference to an unknown name stays as it is."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]),
        text,
    )


def field_value(pod: Json, path: str) -> str:
    if subscript := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(pod["metadata"].get(subscript[1], {}).get(subscript[2], ""))
    section, name = path.split(".")
    if name in ("labels", "annotations"):
        pairs = sorted(pod["metadata"].get(name, {}).items())
        return "\n".join(f"{key}={json.dumps(value)}" for key, value in pairs)
    # With one address family, podIPs and hostIPs are the same as podIP and hostIP.
    return str(pod[section].get(name.replace("IPs", "IP"), ""))


class Content(NamedTuple):
    data: dict[str, bytes]
    immutable: bool = False


async def read_content(api: Api, pod: Json, plural: str, reference: Json) -> Content:
    """Reads a ConfigMap or a Secret in the pod's namespace."""
    name = reference.get("name") or reference.get("secretName")
    try:
        found = await api.get(f"namespaces/{pod['metadata']['namespace']}/{plural}/{name}")
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND and reference.get("optional"):
            return Content({})
        raise ConfigError(f'{plural.removesuffix("s")} "{name}" not found') from error
    text, encoded = found.get("data", {}), found.get("binaryData", {})
    if plural == "secrets":
        text, encoded = {}, text
    data = {
        **{key: value.encode() for key, value in text.items()},
        **{key: base64.b64decode(value) for key, value in encoded.items()},
    }
    return Content(data, found.get("immutable", False))


async def resolve_variables(api: Api, pod: Json, container: Json, given: Mapping[str, str]) -> dict[str, str]:
    variables = dict(given)
    for source in container.get("envFrom", []):
        for field, plural in (("configMapRef", "configmaps"), ("secretRef", "secrets")):
            if field in source:
                for key, data in (await read_content(api, pod, plural, source[field])).data.items():
                    variables[source.get("prefix", "") + key] = data.decode(errors="surrogateescape")
    for entry in container.get("env", []):
        if "valueFrom" not in entry:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif (value := await _value_from(api, pod, container, entry["valueFrom"])) is not None:
            variables[entry["name"]] = value
    return variables


async def _value_from(api: Api, pod: Json, container: Json, source: Json) -> str | None:
    [(field, reference)] = source.items()
    if field == "fieldRef":
        return field_value(pod, reference["fieldPath"])
    if field == "resourceFieldRef":
        kind, _, resource = reference["resource"].partition(".")
        amount = container.get("resources", {}).get(kind, {}).get(resource, 0)
        return str(math.ceil(parse_quantity(amount) / (parse_quantity(reference.get("divisor", 1)) or 1)))
    if field not in ("configMapKeyRef", "secretKeyRef"):
        raise ConfigError(f"the sandbox does not support {field}")
    kind = "Secret" if field == "secretKeyRef" else "ConfigMap"
    data, _ = await read_content(api, pod, f"{kind.lower()}s", reference)
    if reference["key"] in data:
        return data[reference["key"]].decode(errors="surrogateescape")
    if reference.get("optional"):
        return None
    where = f"{pod['metadata']['namespace']}/{reference['name']}"
    raise ConfigError(f"couldn't find key {reference['key']} in {kind} {where}")
