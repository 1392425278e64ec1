"""The operator's own certificate authority, and the endpoint's short-lived certificate."""

import asyncio
import base64
import hmac
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tpusystem.model.wire import SERVER_NAME
from tpusystem_operator.kube.client import Kube
from tpusystem_operator.kube.resources import SECRETS

_AUTHORITY_LIFE = timedelta(days=30 * 365)
_CLOCK_SKEW = timedelta(minutes=10)
_AUTHORITY_NAME = "tpusystem"


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(cls) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = (
            _builder(_AUTHORITY_NAME, key, _AUTHORITY_LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )
        return cls(builder.sign(key, hashes.SHA256()), key)

    @classmethod
    async def obtain(cls, api: Kube, namespace: str, name: str) -> "Authority":
        """Reads the authority from our Secret. The first replica that finds none creates it."""
        secret = await api.find(SECRETS.path(namespace, name))
        if secret is None:
            new = cls.create()
            data = {"tls.crt": new.pem, "tls.key": _key_pem(new.key).decode()}
            body = {"metadata": {"name": name}, "type": "kubernetes.io/tls", "stringData": data}
            secret = await api.call("POST", SECRETS.path(namespace), body)
        key = serialization.load_pem_private_key(base64.b64decode(secret["data"]["tls.key"]), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(x509.load_pem_x509_certificate(base64.b64decode(secret["data"]["tls.crt"])), key)

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    def secret_for(self, purpose: str) -> bytes:
        """It lasts as long as the installation, and reveals nothing of the key."""
        return hmac.digest(_key_pem(self.key), purpose.encode(), "sha256")

    def issue_into(self, context: ssl.SSLContext, life: timedelta) -> None:
        """Connections that are open keep the certificate that they began with."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _builder(SERVER_NAME, key, life)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False)
            .sign(self.key, hashes.SHA256())
        )
        chain = certificate.public_bytes(serialization.Encoding.PEM)
        with _piped(chain) as chain_path, _piped(_key_pem(key)) as key_path:
            context.load_cert_chain(chain_path, key_path)

    async def keep_renewing(self, context: ssl.SSLContext, life: timedelta) -> None:
        while True:
            await asyncio.sleep(life.total_seconds() / 3)
            self.issue_into(context, life)


def _builder(subject: str, key: ec.EllipticCurvePrivateKey, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(timezone.utc)
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY_NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


@contextmanager
def _piped(content: bytes) -> Iterator[str]:
    """`ssl` loads only from a path, and the key should touch no disk. Conda's Pythons lack `memfd_create`."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/proc/self/fd/{reading}"


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
