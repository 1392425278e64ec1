import copy
import json
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tpusystem_cli.manifests.conversion.command import expanded

JOB_SET = yaml.safe_load("""
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llm
  namespace: research
  labels: {kueue.x-k8s.io/queue-name: nightly, team: a}
  annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool}
spec:
  suspend: true
  ttlSecondsAfterFinished: 600
  failurePolicy:
    maxRestarts: 4
    rules: [{action: FailJobSet, onJobFailureReasons: [PodFailurePolicy]}]
  replicatedJobs:
    - name: slice
      replicas: 3
      template:
        spec:
          parallelism: 2
          completions: 2
          backoffLimit: 0
          activeDeadlineSeconds: 7200
          podFailurePolicy:
            rules:
              - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
              - {action: FailJob, onExitCodes: {containerName: trainer, operator: NotIn, values: [42, 137]}}
          template:
            spec:
              restartPolicy: Never
              terminationGracePeriodSeconds: 90
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
                cloud.google.com/gke-tpu-topology: 2x4
                cloud.google.com/gke-spot: "true"
              volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
              containers:
                - name: trainer
                  image: trainer:1
                  workingDir: /code
                  command: [python, train.py]
                  args: ["--out=$(OUT)", "$$(OUT)", "$(date)"]
                  env:
                    - {name: BUCKET, value: "gs://b"}
                    - {name: OUT, value: "$(BUCKET)/out"}
                    - {name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
                    - name: SLICE
                      valueFrom:
                        fieldRef: {fieldPath: "metadata.annotations['jobset.sigs.k8s.io/job-index']"}
                  volumeMounts: [{name: data, mountPath: /data}]
                  resources: {limits: {google.com/tpu: 4, memory: 100Gi}}
""")


@pytest.fixture
def job_set():
    return copy.deepcopy(JOB_SET)


def job_of(job_set):
    return job_set["spec"]["replicatedJobs"][0]["template"]["spec"]


def pod_of(job_set):
    return job_of(job_set)["template"]["spec"]


def worker_of(job_set):
    return pod_of(job_set)["containers"][0]


@pytest.fixture
def convert(tpu):
    def converted(*manifests, flags=()):
        result = tpu("convert", "-f", "-", *flags, input=yaml.safe_dump_all(manifests))
        assert result.code == 0, result.err
        assert tpu("plan", "-f", "-", input=result.out).code == 0
        return *yaml.safe_load_all(result.out), result.err

    return converted


def test_a_job_set_keeps_its_meaning(convert, job_set):
    system, run, notes = convert(job_set)

    pod = system["spec"].pop("template")["spec"]
    [worker] = pod["containers"]
    assert notes == ""
    assert system["metadata"] == {key: job_set["metadata"][key] for key in ("name", "namespace", "labels")}
    assert system["spec"] == {
        "accelerator": "v6e",
        "topology": "2x4",
        "chipsPerHost": 4,
        "slices": 3,
        "idleShutdownSeconds": 0,
        "image": "trainer:1",
    }
    assert (pod["nodeSelector"], pod["volumes"]) == (
        {"cloud.google.com/gke-spot": "true"},
        pod_of(job_set)["volumes"],
    )
    assert worker["resources"] == {"limits": {"memory": "100Gi"}}
    assert worker["env"][:3] == worker_of(job_set)["env"][:3]
    assert {one["name"]: one["valueFrom"]["fieldRef"]["fieldPath"] for one in worker["env"][3:]} == {
        "SLICE": "metadata.labels['tpusystem.dev/slice']",
        "JOB_COMPLETION_INDEX": "metadata.labels['tpusystem.dev/worker']",
    }
    assert run["spec"] == {
        "system": "llm",
        "command": ["python", "train.py", "--out=gs://b/out", "$(OUT)", "$(date)"],
        "workingDir": "/code",
        "maxRestarts": 4,
        "restartOnExitCodes": [42, 137],
        "timeoutSeconds": 7200,
        "gracePeriodSeconds": 90,
        "ttlSecondsAfterFinished": 600,
    }


def test_an_indexed_job_on_one_host_of_eight_beside_its_service(convert, job_set):
    worker_of(job_set)["resources"] = {"limits": {"google.com/tpu": "8"}}
    spec = {"completionMode": "Indexed", "template": job_of(job_set)["template"]}
    service = {"kind": "Service", "metadata": {"name": "hosts"}, "spec": {"clusterIP": "None"}}

    system, run, notes = convert(service, {"kind": "Job", "metadata": {"generateName": "one-"}, "spec": spec})

    assert (system["metadata"]["name"], system["spec"]["chipsPerHost"], run["spec"]["maxRestarts"]) == (
        "one",
        8,
        6,
    )
    assert "Service hosts: It is left out" in notes


ACCELERATOR, TOPOLOGY = "cloud.google.com/gke-tpu-accelerator", "cloud.google.com/gke-tpu-topology"


def require(job_set, *terms):
    """Each term of the node affinity maps labels to their values."""
    rules = [[{"key": key, "operator": "In", "values": term[key]} for key in term] for term in terms]
    required = {"nodeSelectorTerms": [{"matchExpressions": one} for one in rules]}
    pod_of(job_set)["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
    }


@pytest.mark.parametrize(
    ("label", "advice", "flags"),
    [
        (ACCELERATOR, "--accelerator: v5e or v6e.", ["--accelerator", "trillium"]),
        (TOPOLOGY, "--topology.", ["--topology", "2x4"]),
        (TOPOLOGY, "--topology.", ["--accelerator", "v6e-8"]),
    ],
)
def test_a_missing_selector_is_named_alone_and_can_be_a_flag(tpu, convert, job_set, label, advice, flags):
    require(job_set, {"cloud.google.com/gke-nodepool": ["flex"]})
    expected = convert(job_set)
    del pod_of(job_set)["nodeSelector"][label]

    said = " ".join(tpu("convert", "-f", "-", input=json.dumps(job_set)).err.split())

    assert said.count("cloud.google.com") == 1 and label in said and said.endswith(advice)
    assert convert(job_set, flags=flags) == expected


@pytest.mark.parametrize("flag", ["--accelerator=v5e", "--topology=4x4"])
def test_a_flag_may_not_contradict_the_file(tpu, job_set, flag):
    result = tpu("convert", "-f", "-", flag, input=json.dumps(job_set))

    assert result.code == 1 and f"Leave {flag.partition('=')[0]} out" in " ".join(result.err.split())


def test_a_node_affinity_selects_the_slice_if_it_allows_only_one(tpu, convert, job_set):
    term = {label: [pod_of(job_set)["nodeSelector"].pop(label)] for label in (ACCELERATOR, TOPOLOGY)}
    require(job_set, term, term | {"zone": ["a"]})
    spec = convert(job_set)[0]["spec"]
    assert (spec["accelerator"], spec["topology"]) == ("v6e", "2x4")

    for other in ({TOPOLOGY: ["2x4"]}, term | {ACCELERATOR: ["tpu-v5-lite-podslice"]}):
        require(job_set, term, other)
        assert "--accelerator" in tpu("convert", "-f", "-", input=json.dumps(job_set)).err


def test_a_flex_starts_duration_goes_to_the_pods_where_kueue_reads_it(convert, job_set):
    duration = {"provreq.kueue.x-k8s.io/maxRunDurationSeconds": "7200"}
    job_set["metadata"]["annotations"] |= duration

    system, run, _ = convert(job_set)

    assert system["spec"]["template"]["metadata"]["annotations"] == duration
    assert "annotations" not in system["metadata"] | run["metadata"]


def split_the_chips(job_set, **changes):
    worker_of(job_set)["resources"] = {"limits": {"google.com/tpu": 2}}
    pod_of(job_set)["containers"].append(worker_of(job_set) | {"name": "second", **changes})


def add_a_job(job_set, name, image):
    pod = {"spec": {"containers": [{"name": name, "image": image}]}}
    job_set["spec"]["replicatedJobs"].append({"name": name, "template": {"spec": {"template": pod}}})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (split_the_chips, "The containers trainer and second share a host's chips"),
        (lambda j: add_a_job(j, "board", "tensorboard"), "The replicated job board uses no TPU"),
        (
            lambda j: j["spec"].update(successPolicy={"operator": "Any"}),
            "successPolicy in spec has no counterpart",
        ),
        (lambda j: pod_of(j).update(subdomain="hosts"), "The pod's subdomain is left out"),
        (
            lambda j: worker_of(j).update(livenessProbe={"exec": {}}),
            "The livenessProbe of trainer is left out",
        ),
        (lambda j: worker_of(j)["env"].append({"name": "MEGASCALE_PORT"}), "MEGASCALE_PORT is left out"),
        (lambda j: pod_of(j)["containers"].append({"name": "worker", "image": "x"}), "is now worker-sidecar"),
        (lambda j: worker_of(j).update(image="python:3.12"), "has no JAX"),
    ],
)
def test_nothing_is_dropped_silently(convert, job_set, change, words):
    change(job_set)

    assert words in convert(job_set)[-1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda j: add_a_job(j, "head", "registry/pathways/server"), "It uses Pathways"),
        (lambda j: split_the_chips(j, args=["other"]), "run different programs"),
        (lambda j: worker_of(j).pop("command"), "relies on its image's entry point"),
        (lambda j: job_of(j).update(parallelism=3), "has 2 of these pods, but parallelism is 3"),
        (lambda j: pod_of(j).pop("nodeSelector"), "Name them with --accelerator (v4, v5e,"),
        (lambda j: j["metadata"].update(name="${NAME}"), "Fill in the file's placeholders first"),
        (lambda j: pod_of(j).update(containers="trainer"), "spec.containers"),
        (lambda j: j["metadata"].pop("name"), "metadata.name is required"),
        (lambda j: j.update(kind="Deployment"), "There is no JobSet or Job"),
    ],
)
def test_what_would_mean_something_else_is_refused(tpu, job_set, change, words):
    change(job_set)

    result = tpu("convert", "-f", "-", input=json.dumps(job_set))

    assert (result.code, result.out) == (1, "")
    assert words in " ".join(result.err.split())


@given(
    st.lists(st.sampled_from(["$(A)", "$(SECRET)", "$(date)", "$$", "$", "'", '"', "`x`", " ", "\\", "*"]))
)
def test_a_shell_expands_what_only_the_pod_knows_and_nothing_else(parts):
    word, secret = "".join(parts), "a 'b' $(c) *"
    [expected] = expanded([word], {"A": "$x", "SECRET": secret}, has_others=False)

    command = expanded(["printf", "%s", word], {"A": "$x"}, has_others=True)

    assert (
        subprocess.check_output(command, env={"SECRET": secret, "PATH": "/usr/bin:/bin"}, text=True)
        == expected
    )
