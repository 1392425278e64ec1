"""The sandbox's certificates. Other users of the machine can reach loopback, so every port asks for one."""

import ssl
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tpusystem_sandbox.folder import write_atomically

ADMIN = "admin"
API_SERVER = "api-server"
SERVER = "server"


def write_certificates(pki: Path, *hosts: str) -> None:
    authority = _new_key(pki / "ca.key")
    issuer = x509.Name.from_rfc4514_string("CN=tpusystem-sandbox")
    now = datetime.now(timezone.utc)

    def sign(
        name: str, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> None:
        builder = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=3650))
            .add_extension(x509.BasicConstraints(ca=key is authority, path_length=None), critical=True)
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, critical=False)
        (pki / f"{name}.crt").write_bytes(builder.sign(authority, hashes.SHA256()).public_bytes(Encoding.PEM))

    signs_certificates = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    sign("ca", issuer, authority, signs_certificates)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address(host)) for host in hosts])
    for name, group in ((ADMIN, ",O=system:masters"), (API_SERVER, ""), (SERVER, "")):
        sign(name, x509.Name.from_rfc4514_string(f"CN={name}{group}"), _new_key(pki / f"{name}.key"), address)
    _new_key(pki / "service-accounts.key")


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    write_atomically(path, pem, 0o600)
    return key


def admin_context(pki: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=pki / "ca.crt")
    context.load_cert_chain(pki / f"{ADMIN}.crt", pki / f"{ADMIN}.key")
    return context


def server_context(pki: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki / "ca.crt")
    context.load_cert_chain(pki / f"{SERVER}.crt", pki / f"{SERVER}.key")
    context.verify_mode = ssl.CERT_REQUIRED
    return context
