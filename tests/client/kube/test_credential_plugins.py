"""Kubeconfigs whose user has an `exec` plugin, against a server on loopback."""

import asyncio
import json
import sys
from datetime import datetime, timedelta, timezone

import pytest
from kubernetes.aio.config import ConfigException

import tpusystem
from tests.versions.tls_server import TLSServer
from tpusystem.client.errors import Forbidden, Unreachable
from tpusystem_operator.kube.connection import Connection

VERSION = "client.authentication.k8s.io/v1beta1"


@pytest.fixture
def server(tmp_path):
    with TLSServer(tmp_path) as started:
        yield started


def with_plugin(server, script):
    (plugin := server.folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    plugin.chmod(0o700)
    return server.kubeconfig({"exec": {"apiVersion": VERSION, "command": "./plugin"}})


def giving(**status):
    credential = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
    return f"printf %s '{json.dumps(credential)}'"


def in_minutes(minutes):
    return (datetime.now(timezone.utc) + timedelta(minutes=minutes)).isoformat()


def test_a_missing_plugin_is_named_with_the_kubeconfigs_own_hint(server):
    plugin = {
        "apiVersion": VERSION,
        "command": "absent-auth-plugin",
        "installHint": "Install it\nwith gcloud.",
    }
    kubeconfig = server.kubeconfig({"exec": plugin})

    with pytest.raises(Forbidden, match=r"'absent-auth-plugin' is not installed\. Install it with gcloud\.$"):
        tpusystem.connect(kubeconfig=kubeconfig)
    with pytest.raises(ConfigException, match="gives no credentials"):
        asyncio.run(Connection.from_kubeconfig(str(kubeconfig), None))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            "printf 'Please run:\\n gcloud auth login' >&2; exit 1",
            "returned 1. Please run: gcloud auth login",
        ),
        ("echo hello", "failed to decode"),
        ("echo 1", "failed"),
        (giving(), "neither a token nor a certificate"),
        (giving(clientCertificateData="x"), "neither a token nor a certificate"),
        (giving(token="a", expirationTimestamp="soon"), "'soon'"),
    ],
)
def test_a_failing_plugin_is_named_with_its_words(server, script, cause):
    with pytest.raises(Forbidden, match=f"credential plugin './plugin' .*{cause}"):
        tpusystem.connect(kubeconfig=with_plugin(server, script))


def test_on_a_terminal_the_plugin_speaks_for_itself(server, monkeypatch, tmp_path):
    with (tmp_path / "terminal").open("w+") as terminal:
        monkeypatch.setattr(terminal, "isatty", lambda: True)
        for name in ("stdin", "stdout", "stderr"):
            monkeypatch.setattr(sys, name, terminal)
        with pytest.raises(Forbidden, match=r"failed: see its output\.$"):
            tpusystem.connect(kubeconfig=with_plugin(server, "echo Log in >&2; exit 1"))

    assert (tmp_path / "terminal").read_text() == "Log in\n"


def test_a_token_is_renewed_and_serves_until_it_expires_if_that_fails(server):
    kubeconfig = with_plugin(server, giving(token="first", expirationTimestamp=in_minutes(4)))
    client = tpusystem.connect(kubeconfig=kubeconfig).server
    with_plugin(server, "exit 1")
    assert client.get("/")["authorization"] == "Bearer first"

    with_plugin(server, giving(token="second", expirationTimestamp=in_minutes(-1)))
    assert client.get("/")["authorization"] == "Bearer second"

    with_plugin(server, "echo offline >&2; exit 1")
    with pytest.raises(Unreachable, match="offline"):
        client.get("/")


def test_a_plugin_may_give_a_certificate(server):
    certificate, key = ((server.folder / name).read_text() for name in ("server.crt", "server.key"))
    kubeconfig = with_plugin(server, giving(clientCertificateData=certificate, clientKeyData=key))

    assert tpusystem.connect(kubeconfig=kubeconfig).server.get("/")["has_certificate"]
