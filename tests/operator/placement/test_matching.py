from hypothesis import given
from hypothesis import strategies as st

from tpusystem_operator.facts import Node
from tpusystem_operator.placement.matching import REQUIRED, Constraints, NodeIndex

keys, values = st.sampled_from("ab"), st.sampled_from(["1", "2", "x", "node-1"])
labels = st.dictionaries(keys, values)
operators = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Unknown"])
rules = st.lists(
    st.fixed_dictionaries({"key": keys, "operator": operators, "values": st.lists(values)}), max_size=2
)
terms = st.lists(st.fixed_dictionaries({"matchExpressions": rules, "matchFields": rules}), max_size=2)


def constraints_of(selector, terms):
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    return Constraints.of({"nodeSelector": selector, "affinity": affinity})


@given(st.lists(labels, max_size=6), labels, terms)
def test_the_index_selects_what_asking_each_node_would(labels_of_nodes, selector, terms):
    nodes = [Node(f"node-{number}", own) for number, own in enumerate(labels_of_nodes)]
    constraints = constraints_of(selector, terms)

    assert NodeIndex(nodes).selected_by(constraints) == {
        node.name for node in nodes if constraints.selects(node)
    }


def test_each_operator_means_what_it_does_to_the_scheduler():
    nodes = [Node("one", {"a": "1"}), Node("three", {"a": "3"}), Node("word", {"a": "x"}), Node("none", {})]

    def selected(operator, *values):
        rule = {"key": "a", "operator": operator, "values": values}
        return NodeIndex(nodes).selected_by(constraints_of({}, [{"matchExpressions": [rule]}]))

    assert (selected("In", "1", "x"), selected("NotIn", "1", "x")) == ({"one", "word"}, {"three", "none"})
    assert (selected("Exists"), selected("DoesNotExist")) == ({"one", "three", "word"}, {"none"})
    assert (selected("Gt", "2"), selected("Lt", "2")) == ({"three"}, {"one"})
