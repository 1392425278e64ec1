"""The soak's search, cut short: two hosts, of which one starts over while the other has a new pod."""

from contextlib import closing

from benchmarks.soak.same_as_new import changes
from benchmarks.soak.same_as_new.histories import Turn
from benchmarks.soak.same_as_new.sandbox_systems import POOL, SandboxSystem
from benchmarks.soak.same_as_new.search import search


def test_hosts_with_different_pasts_give_what_new_pods_give(tenant, tmp_path):
    [other_generator], secret = changes.OF_JAX["the generator"], changes.OF_IMPORTS["a secret"][0]
    plain, changed = changes.WITH_JAX, secret(other_generator(changes.WITH_JAX))
    turns = [
        Turn(changed, "Primed", "another generator"),
        Turn(plain, "Primed", "plain", replaces_a_pod=True),
        Turn(plain, "Primed", "plain"),
        Turn(plain, "Warm", "plain"),
        Turn(changed, "Warm", "another generator"),
    ]
    lasting, renewed = (
        SandboxSystem(tenant.sandbox, tenant.namespace, tenant.add_pool(POOL), tmp_path / name)
        for name in "ab"
    )

    with closing(lasting), closing(renewed):
        lasting.start()
        findings = search(turns, lasting, renewed.run_on_new_pods, print)

    assert not findings.complaints, "\n\n".join(findings.complaints)
    assert findings.counts.keys() >= {"started over", "primed", "warm", "refused"}
