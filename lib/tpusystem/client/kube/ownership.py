"""Owner references, by which the garbage collector deletes a resource once all of its owners are gone."""

from tpusystem.client.kube.server import Resource


def owned_by(owner: Resource) -> list[Resource]:
    """Returns the `metadata.ownerReferences` of a resource that is to be deleted with `owner`."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}]


def owner_uids(resource: Resource) -> set[str]:
    return {reference["uid"] for reference in resource["metadata"].get("ownerReferences", ())}
