"""A webhook and a mail server on the loopback address."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


class Webhook:
    def __init__(self):
        self.messages, self.refused = [], 0
        self.is_down = False
        self.answers = threading.Event()
        self.answers.set()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.answers.wait()
                if is_down := hook.is_down:
                    hook.refused += 1
                else:
                    hook.messages.append(f"{message['title']}\n{message['message']}")
                self.send_response(503 if is_down else 200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"json://127.0.0.1:{self._server.server_port}/hook"

    def about(self, text):
        return [message for message in self.messages if text in message]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answers.set()
        self._server.shutdown()
        self._server.server_close()


class Mailbox:
    def __init__(self):
        self.mails = []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._server = Controller(
            self, hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=60
        )
        self.address = f"mailto://example.com:{port}?smtp=127.0.0.1&from=tpu@example.com&to=team@example.com"

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()
