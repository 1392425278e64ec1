"""Samples from the model over HTTP: `python serve.py [WEIGHTS]`.

Process 0 takes the requests and broadcasts each, since every host must launch the same computations.

    GET /sample?prompt=the+quick&temperature=0.5&seed=1&version=3     a text from each chip
    PUT /weights?version=4                                            new weights, as an .npz file
"""

import io
import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import jax
import model
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

REST, SAMPLE, LOAD = range(3)
# Collectives have timeouts of their own, so the other hosts hear from process 0 at least this often.
LONGEST_REST_SECONDS = 300


class Sampler:
    """Process 0 calls `lead`, and for each call the others call `follow`."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = model.on_all_chips(weights)
        self.version = "first"
        self._sample = jax.jit(model.sample)

    def follow(self) -> None:
        self.lead(REST)

    def lead(self, kind: int, prompt: str = "", seed: int = 0, temperature: float = 1, weights=None):
        context = model.encode(prompt.rjust(model.CONTEXT)[-model.CONTEXT :])[: model.CONTEXT]
        request = np.int32(kind), context, np.int32(seed), np.float32(max(temperature, 1e-3))
        kind, context, seed, temperature = broadcast_one_to_all(request)
        if kind == LOAD:
            self.weights = model.on_all_chips(broadcast_one_to_all(weights or model.first_weights()))
        elif kind == SAMPLE:
            prompts = model.on_all_chips(np.tile(context, (jax.device_count(), 1)), by_rows=True)
            rows = self._sample(self.weights, prompts, np.array([0, seed], np.uint32), temperature)
            return [model.decode(row) for row in process_allgather(rows, tiled=True)]
        return None


class Server(HTTPServer):
    sampler: Sampler
    timeout = LONGEST_REST_SECONDS

    def handle_timeout(self) -> None:
        self.sampler.lead(REST)


class Handler(BaseHTTPRequestHandler):
    """It checks a request before the broadcast. An error after that would leave the other hosts waiting."""

    server: Server
    timeout = 30

    def do_GET(self) -> None:
        path, query, sampler = urlsplit(self.path).path, self._query(), self.server.sampler
        if path != "/sample":
            return self._answer(HTTPStatus.OK if path == "/health" else HTTPStatus.NOT_FOUND)
        if query.get("version", sampler.version) != sampler.version:
            return self._answer(HTTPStatus.CONFLICT, version=sampler.version)
        try:
            seed, temperature = int(query.get("seed", 0)) % 2**31, float(query.get("temperature", 1))
        except ValueError as error:
            return self._answer(HTTPStatus.BAD_REQUEST, error=str(error))
        return self._answer(
            HTTPStatus.OK, texts=sampler.lead(SAMPLE, query.get("prompt", ""), seed, temperature)
        )

    def do_PUT(self) -> None:
        try:
            sent = np.load(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
            shapes = model.first_weights().items()
            weights = {name: sent[name].astype(np.float32).reshape(like.shape) for name, like in shapes}
        except (LookupError, OSError, TypeError, ValueError) as error:
            return self._answer(HTTPStatus.BAD_REQUEST, error=str(error))
        self.server.sampler.lead(LOAD, weights=weights)
        self.server.sampler.version = self._query().get("version", "")
        return self._answer(HTTPStatus.OK)

    def log_request(self, *_: object) -> None:
        """The readiness check would fill the log."""

    def _query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.path).query))

    def _answer(self, status: HTTPStatus, **document: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


def main() -> None:
    jax.distributed.initialize()
    sampler = Sampler(dict(np.load(sys.argv[1])) if sys.argv[1:] else model.first_weights())
    # This compiles, so the first request does not have to.
    sampler.lead(SAMPLE)
    while jax.process_index() != 0:
        sampler.follow()
    server = Server(
        (os.environ["TPUSYSTEM_LEADER_ADDRESS"], int(os.environ["TPUSYSTEM_SERVE_PORT"])), Handler
    )
    server.sampler = sampler
    while True:
        server.handle_request()


if __name__ == "__main__":
    main()
