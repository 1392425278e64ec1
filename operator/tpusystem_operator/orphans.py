"""Cleans up after systems that are gone. The garbage collector deletes the pods that still name theirs."""

from tpusystem_operator import kueue, names, unwanted_slices
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.writer import ApiWriter


async def clean_up_orphans(namespace: str, cache: Cache, sessions: Sessions, writer: ApiWriter) -> None:
    await _clean_up_pods(namespace, cache, sessions, writer)
    for one in list(cache.slices.values()):
        if one.owner and one.owner.namespace == namespace and cache.is_gone(one.owner):
            pods = cache.pods.get(one.owner, {}).values()
            await writer.delete_slices(unwanted_slices.without_pods([one], pods, cache.nodes))


async def _clean_up_pods(namespace: str, cache: Cache, sessions: Sessions, writer: ApiWriter) -> None:
    pods = []
    for owner, owned in cache.orphans(namespace).items():
        pods += [pod for pod in owned.values() if not pod.gone]
        deleted = {pod.uid for pod in owned.values() if pod.gone}
        cache.forget_pods(owner, deleted)
        sessions.forget(owner, deleted)
    if not pods:
        return
    systems = (system for key, system in cache.systems.items() if key.namespace == namespace)
    live = [system for system in systems if not system.metadata.deletion_timestamp]
    groups = {kueue.group_name(system.metadata, system.status.pods) for system in live}
    await writer.dissolve_groups(namespace, kueue.disbanded(pods, groups))
    # Restored from a backup, a system has a new UID, and its former pods would stand in its way for ever.
    stems = {names.stem(system.metadata.name) for system in live}
    named = ((pod, names.read_pod_name(pod.name)) for pod in pods if not pod.leaving)
    await writer.delete_pods(namespace, [pod for pod, name in named if name and name.stem in stems])
