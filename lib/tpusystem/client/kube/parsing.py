"""Turns stored resources into our models. A malformed one is reported, and the others are still read."""

import warnings
from collections.abc import Iterable
from typing import TypeVar

from pydantic import ValidationError

from tpusystem.api.common import Model
from tpusystem.api.problems import describe
from tpusystem.client.errors import ClusterWarning, Malformed
from tpusystem.client.kube.decoding import title
from tpusystem.client.kube.server import Resource

_Model = TypeVar("_Model", bound=Model)


def parse(model: type[_Model], resource: Resource) -> _Model:
    try:
        return model.model_validate(resource)
    except ValidationError as error:
        raise Malformed(
            f"{title(resource)} cannot be read. {describe(error)} "
            "Correct or delete it, or upgrade this client if the operator is newer."
        ) from None


def parse_each(model: type[_Model], resources: Iterable[Resource], quietly: bool = False) -> list[_Model]:
    """Leaves out the malformed ones, each with a warning."""
    parsed = []
    for resource in resources:
        try:
            parsed.append(parse(model, resource))
        except Malformed as error:
            if not quietly:
                warnings.warn(str(error), ClusterWarning, stacklevel=3)
    return parsed
