from tests.cluster.tenant import until

NAME = "tpusystem-demo-ports"
DEFAULT_DENY = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "deny"},
    "spec": {"podSelector": {}},
}


def test_a_systems_policy_gives_way_to_a_default_deny_and_goes_with_the_system(tenant):
    def policy():
        return next((one for one in tenant.list("networkpolicies") if one["metadata"]["name"] == NAME), None)

    def exclusions():
        return policy()["spec"]["podSelector"].get("matchExpressions")

    tenant.system("demo")
    first = until(policy)
    assert first["spec"]["podSelector"] == {"matchLabels": {"tpusystem.dev/system": "demo"}}

    tenant.apply(DEFAULT_DENY)
    assert until(exclusions) == [{"key": "tpusystem.dev/system", "operator": "DoesNotExist"}]
    tenant.kubectl("delete", "networkpolicy", "deny")
    until(lambda: not exclusions())
    assert policy()["metadata"]["generation"] == 3

    tenant.kubectl("delete", "networkpolicy", NAME)
    assert until(policy)["spec"] == first["spec"]

    tenant.kubectl("delete", "tpus", "demo")
    until(lambda: not policy())
