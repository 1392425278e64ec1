"""A server with certificates like those of an older cluster, which have no key identifiers."""

import base64
import hashlib
import json
import ssl
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tpusystem.model.wire import SERVER_NAME

_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_OUR_NAMES = x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName(SERVER_NAME)


class _Handler(BaseHTTPRequestHandler):
    """Answers with who is asking."""

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = base64.b64encode(hashlib.sha1(f"{key}{_WEBSOCKET_GUID}".encode()).digest()).decode()
            headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
            self.protocol_version = "HTTP/1.1"
            return self._answer(101, headers, b"")
        peer = self.connection.getpeercert()
        body = json.dumps({"authorization": self.headers["Authorization"], "has_certificate": bool(peer)})
        return self._answer(200, {"Content-Length": len(body)}, body.encode())

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class TLSServer:
    def __init__(self, folder, names=_OUR_NAMES, days_left=1, is_signed_by_its_authority=True):
        self.folder = folder
        authority, key, stranger = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
        signer = authority if is_signed_by_its_authority else stranger
        _certify(folder / "ca.crt", "ca", authority, authority, 1, x509.BasicConstraints(True, None))
        _certify(folder / "server.crt", "server", key, signer, days_left, x509.SubjectAlternativeName(names))
        (folder / "server.key").write_bytes(
            key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        tls.load_verify_locations(folder / "ca.crt")
        tls.verify_mode = ssl.CERT_OPTIONAL
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def kubeconfig(self, user, **cluster):
        cluster = {"server": self.url, **(cluster or {"certificate-authority": str(self.folder / "ca.crt")})}
        content = {
            "current-context": "old",
            "contexts": [{"name": "old", "context": {"cluster": "old", "user": "me"}}],
            "clusters": [{"name": "old", "cluster": cluster}],
            "users": [{"name": "me", "user": user}],
        }
        (path := self.folder / "kubeconfig").write_text(json.dumps(content))
        return path


def _certify(path, name, key, signer, days_left, extension):
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={one}") for one in ("ca", name))
    now = datetime.now(timezone.utc)
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=9))
        .not_valid_after(now + timedelta(days=days_left))
        .add_extension(extension, critical=False)
        .sign(signer, hashes.SHA256())
    )
    path.write_bytes(certificate.public_bytes(Encoding.PEM))
