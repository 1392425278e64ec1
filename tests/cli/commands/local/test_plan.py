import base64
import json

import pytest
import yaml

from tpusystem.bundled import EXAMPLES
from tpusystem.model.topology import Topology

EXAMPLE = (EXAMPLES / "system.yaml").read_text()


def manifest(spec="accelerator: v5e, topology: 4x4", kind="TPUSystem", name="one"):
    return f"apiVersion: tpusystem.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"


@pytest.fixture
def plan(tpu):
    def planned(content):
        result = tpu("plan", "-f", "-", "-o", "json", input=content)
        assert result.code == 0, result.err
        return json.loads(result.out)

    return planned


def test_the_example_gives_its_expected_status(plan):
    status = plan(EXAMPLE)

    assert (status["name"], status["warnings"]) == ("demo", [])
    assert status["topology"] == {
        "meshShape": [4, 4, 1, 1],
        "hostShape": [2, 2, 1, 1],
        "hosts": 4,
        "chips": 16,
        "cores": 16,
        "devices": 16,
        "devicesPerHost": 4,
        "deviceKind": "TPU v5 lite",
    }
    assert Topology.from_proto(base64.b64decode(status["slices"][0]["topologyProto"])).num_hosts == 4
    assert status["replication"]["train"] == {"inputCalls": 4, "inputBatchSize": 128, "modelBatchSize": 32}
    assert status["replication"]["assignment"] == [[[r // 4, r % 4]] for r in range(16)]


def test_text_and_yaml_say_the_same(tpu, plan):
    assert "4 hosts, 16 chips" in tpu("plan", "-f", EXAMPLES / "system.yaml").out
    assert yaml.safe_load(tpu("-o", "yaml", "plan", "-f", "-", input=EXAMPLE).out) == plan(EXAMPLE)


@pytest.mark.parametrize(
    "content",
    [
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("\n", "\r\n"),
        json.dumps(yaml.safe_load(EXAMPLE), indent="\t"),
        f"---\n# nothing\n---\n{EXAMPLE}---\n",
        EXAMPLE.replace("v5e\n", "V5E\n").replace("4x4", "4 × 4"),
        EXAMPLE.replace("512", "512.0"),
        EXAMPLE + "  image:\n  timeouts:\n",
        EXAMPLE + "  initializeToken: 2025-01-31\n",
        EXAMPLE + "  initializeToken: 12:30\n",
        EXAMPLE.replace("accelerator: v5e", "<<: {accelerator: &a v5e, topology: 8x8, image: *a}"),
        json.dumps({"kind": "List", "items": [{"kind": "Job"}, yaml.safe_load(EXAMPLE)]}),
    ],
)
def test_other_ways_to_write_a_manifest_mean_the_same(plan, content):
    assert plan(content) == plan(EXAMPLE)


def test_several_systems_give_a_list_and_other_kinds_are_skipped(plan):
    run = manifest("system: one, command: [ls]", kind="TPURun")
    documents = [manifest(), "kind: ConfigMap\nspec: 7\n", run, manifest("accelerator: v4-32", name="two")]

    assert [status["name"] for status in plan("---\n".join(documents))] == ["one", "two"]


def test_a_warning_is_not_an_error(plan):
    status = plan(manifest("accelerator: v4-8, replication: {replicas: 1}"))

    assert "3 are idle" in status["warnings"][0]


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 20))
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))

REFUSED = {
    "The nearest shapes are 2x4 and 4x4": manifest("accelerator: v5e, topology: 3x3"),
    "spec.topolgy is not a known field": manifest("accelerator: v5e, topolgy: 4x4"),
    "spec.chips_per_host is not a known field": manifest("accelerator: v4-8, chips_per_host: 4"),
    "spec.checks.every is not a known field": manifest("accelerator: v4-8, checks: {every: 1}"),
    "spec.slices: Input should be a valid integer": manifest("accelerator: v4-8, slices: '2'"),
    "spec.initializeToken must be text": manifest("accelerator: v4-8, initializeToken: 2"),
    "at most 4,096 hosts": manifest("accelerator: v5e, topology: 16x16, slices: 65"),
    "does not divide among 4 replicas": manifest("accelerator: v4-8, replication: {trainBatchSize: 6}"),
    "nodeName is set by tpusystem": manifest("accelerator: v4-8, template: {spec: {nodeName: x}}"),
    "Warm run": manifest("system: a, command: [bash, x], start: Warm", kind="TPURun"),
    "The kind 'TpuSystem' is unknown": manifest(kind="TpuSystem"),
    "Use tpusystem.dev/v1alpha1": manifest().replace("v1alpha1", "v1"),
    "'My_TPU' is not a valid name": manifest(name="My_TPU"),
    "metadata.name is required": manifest(name=""),
    "slices is not a known field": manifest() + "slices: 2\n",
    "line 5: the key 'apiVersion' is also on line 1, which is ambiguous": manifest() + manifest(),
    "document 1: It has no `kind`": "hello",
    "There is no TPUSystem or TPURun in standard input": "",
    "line 2: found character that cannot start any token": "spec:\n\taccelerator: v5e",
    "Markdown's ``` lines": f"```yaml\n{EXAMPLE}```\n",
    "Save it as UTF-8": EXAMPLE.replace("4x4", "4×4").encode("cp1252"),
    "could not determine a constructor": "a: !!python/object/apply:os.getcwd []",
    "Kubernetes cannot take": "a: " + "9" * 5000,
    "over 4 MiB": "#" * (5 << 20),
    "line 1: it is nested more than 64": "- " * 1_000_000,
    "line 2: it is nested more than 64": "\n" + '{"a": ' * 5000 + "1" + "}" * 5000,
    "line 64: it is nested more than 64": ALIAS_CHAIN,
    "aliases expanded": ALIAS_BOMB,
    "no finished anchor": "a: &a [*a]",
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_gives_one_line_with_its_cause(tpu, message):
    result = tpu("plan", "-f", "-", "-o", "json", input=REFUSED[message])

    assert result.code == 1
    assert message in json.loads(result.out)["error"]["message"]
    assert message in result.err
    assert result.err.count("\n") == 1


def test_one_pass_reports_every_bad_document_and_file(tpu):
    documents = [manifest("accelerator: v9", name="bad"), manifest(name="good"), manifest("", name="worse")]

    result = tpu("plan", "-f", "absent.yaml", "-f", "-", input="---\n".join(documents))

    assert result.code == 1
    assert "TPUSystem good is valid" in result.out
    assert all(name in result.err for name in ("absent.yaml", "TPUSystem bad:", "TPUSystem worse:"))


def test_topology_draws_a_manifest_without_a_cluster(tpu, tmp_path):
    two = manifest() + "---\n" + manifest("accelerator: v4-16, replication: {coresPerReplica: 2}", name="two")

    assert "one or two" in tpu("topology", "-f", "-", input=two).err
    assert "replica" in tpu("topology", "two", "-f", "-", "--by", "replica", input=two).out
    assert tpu("topology", "one", "-f", "-", "--svg", "mesh.svg", input=two).code == 0
    assert "<svg" in (tmp_path / "mesh.svg").read_text()


def test_the_maxtext_example_saves_on_sigterm():
    *_, run = yaml.safe_load_all((EXAMPLES / "maxtext.yaml").read_text())

    assert "enable_autocheckpoint=true" in run["spec"]["command"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("accelerator: v5e, topology: 2x4", "two hosts of 4 chips"),
        ("accelerator: v5e, topology: 2x2, slices: 2", "only when each has more than one host"),
        ("accelerator: v4, topology: 16x16x16", "GKE's largest v4 slice is 12x16x16"),
        ("accelerator: v5e, topology: 2x4, chipsPerHost: 4", ""),
        ("accelerator: ct5lp-hightpu-8t", ""),
    ],
)
def test_a_valid_spec_gets_advice_only_where_it_may_surprise(tpu, spec, words):
    result = tpu("plan", "-f", "-", input=manifest(spec))

    assert (result.code, bool(result.err)) == (0, bool(words))
    assert words in result.err
