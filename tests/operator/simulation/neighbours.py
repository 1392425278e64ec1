"""What a careless or hostile team does in its own namespace. None of it may hold a pool or harm another."""

from tpusystem.model import labels

NAMESPACE = "neighbour"


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


def apply_a_deep_template(world, victim, topology):
    if not world.raw("tpusystems", "deep"):
        world.apply("deep", NAMESPACE, topology=topology, template={"spec": nested(600)})


def apply_more_than_quota_allows(world, victim, topology):
    if not world.raw("tpusystems", "greedy"):
        world.refuse(
            "POST", "pods", lambda pod: pod["metadata"]["name"].startswith("greedy"), 403, "exceeded quota"
        )
        for name in ("greedy", "greedy-too"):
            world.apply(name, NAMESPACE, topology=topology)


def apply_a_system_too_large_for_a_status(world, victim, topology):
    if not world.raw("tpusystems", "huge"):
        world.refuse("STATUS", "tpusystems", lambda raw: raw["metadata"]["name"] == "huge", 500, "too large")
        world.apply("huge", NAMESPACE, topology=topology)


def forge_an_owner(world, victim, topology):
    uid = world.systems[victim].metadata.uid
    for number, name in enumerate([victim, f"../../default/tpusystems/{victim}"]):
        if not world.raw("pods", f"forged-{number}"):
            reference = {"kind": "TPUSystem", "controller": True, "name": name, "uid": uid}
            marks = {labels.SYSTEM: victim, "kueue.x-k8s.io/pod-group-name": "somebody-elses"}
            world.add_pod(f"forged-{number}", None, NAMESPACE, ownerReferences=[reference], labels=marks)


ACTS = [
    apply_a_deep_template,
    apply_more_than_quota_allows,
    apply_a_system_too_large_for_a_status,
    forge_an_owner,
]


def trespasses(world):
    """The operator's requests, since this was last asked, that a forged name has led astray."""
    requests, world.api.requests = world.api.requests, []
    return [path for _, path in requests if ".." in path or "somebody-elses" in path]
