"""The operator's endpoint on loopback, with orders and answers that a test chooses."""

import json
import ssl
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tpusystem.model import wire
from tpusystem.model.reports import Report


def write_credentials(folder):
    """What a pod has mounted, but for the endpoint, and the server's key beside it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name.from_rfc4514_string(f"CN={wire.SERVER_NAME}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(wire.SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    folder.mkdir()
    (folder / "token").write_text("token")
    (folder / "ca.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


class StubOperator(ThreadingHTTPServer):
    def __init__(self, credentials, leader=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(credentials / "ca.crt", credentials / "key")
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.leader = leader
        self.order = None
        self.reports = []
        self.chunks = {}
        self.chunk_requests = []
        """The client's port and the digest of each."""
        self.before_chunk = lambda digest: None
        """May block, or return a status to answer with instead. 0 hangs up."""
        self.report_status = None
        self.ordered = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, address):
        try:
            with self._tls.wrap_socket(request, server_side=True) as secure:
                _Handler(secure, address, self)
        except OSError:
            pass  # Agents abort their connections.


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        operator, digest = self.server, self.path.rpartition("/")[2]
        operator.chunk_requests.append((self.client_address[1], digest))
        status = 307 if operator.leader else operator.before_chunk(digest)
        if status == 0:
            self.close_connection = True
        elif status:
            self._answer(status)
        else:
            self._answer(200 if digest in operator.chunks else 404, operator.chunks.get(digest, b""))

    def do_POST(self):
        operator = self.server
        report = wire.decode(Report, json.loads(self._read_chunk()))
        operator.reports.append(report)
        operator.ordered.wait(0.05)
        operator.ordered.clear()
        if operator.leader or operator.report_status:
            self._answer(operator.report_status or 307)
        elif operator.order and operator.order.is_news_to(report):
            self._answer(200, wire.encode(operator.order))
        else:
            self._answer(204)
        self._read_chunk()

    def _read_chunk(self):
        if not (size := self.rfile.readline()):
            raise ConnectionResetError
        return self.rfile.read(int(size, 16) + 2)

    def _answer(self, status, body=b""):
        self.send_response_only(status)
        if status == 307:
            self.send_header("Location", self.server.leader.url + self.path)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
