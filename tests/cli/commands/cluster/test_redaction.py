import json

from tpusystem_cli.commands.cluster.redaction import Redactor

RUN = {
    "metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "SECRET-copy"}},
    "spec": {
        "command": ["python", "train.py", "--token=SECRET-flag"],
        "env": [{"name": "HF_TOKEN", "value": "SECRET-variable"}],
        "files": {"train.py": "SECRET-code"},
        "template": {"spec": {"containers": [{"name": "side", "args": ["SECRET-argument"]}]}},
    },
    "status": {"message": "KeyError: SECRET-variable", "failure": {"output": "SECRET-printed"}},
}


def redacted(redactor):
    return json.dumps(redactor.strings(redactor.resource(RUN, remember=True)))


def test_values_go_and_names_stay():
    text = redacted(Redactor())

    assert "SECRET" not in text
    assert all(name in text for name in ("HF_TOKEN", "train.py", "python", "KeyError"))


def test_a_programs_output_is_kept_only_on_request():
    text = redacted(Redactor(keep_program_output=True))

    assert text.count("SECRET") == 1
    assert "SECRET-printed" in text


def test_credentials_in_logs_are_known_by_their_form():
    log = "Bearer ya29.abcdefgh sent eyJhbGciOiJSUzI1.eyJzdWIiOiJ4In0.c2ln to https://me:pw@host/x"

    assert Redactor().text(log) == "Bearer (hidden) sent (hidden) to https://(hidden)@host/x"


def test_a_diagnosis_and_libtpus_log_stay_without_their_secrets():
    stacks = [{"stack": "next_batch SECRET-variable"}]
    output = "SECRET-data\nFrom libtpu's log:\nSLICE_FAILURE SECRET-variable Bearer SECRET-token"
    status = {
        "diagnosis": {"reason": "HostStuck", "message": "at SECRET-variable", "stacks": stacks},
        "failure": {"reason": "TPUFault", "output": output},
    }
    redactor = Redactor()

    text = json.dumps(redactor.strings(redactor.resource(RUN | {"status": status}, remember=True)))

    assert "SECRET" not in text
    assert all(kept in text for kept in ("HostStuck", "next_batch", "SLICE_FAILURE"))


def test_what_is_packed_or_encrypted_is_left_out():
    own = {"names": ["TOK"], "sealed": "private", "systems": {"demo": {"sealed": "private"}}}
    packed = [{"data": "private"}]
    run = {"spec": {"ownSecrets": own}, "status": {"excerpts": packed, "smallOutputs": packed}}

    shown = str(Redactor().resource(run))

    assert "private" not in shown and "TOK" in shown
