"""Puts a session together on one host."""

import json
import os
from pathlib import Path

import jax

from tpusystem.model import run_folders
from tpusystem.model.orders import SessionTerms
from tpusystem_agent.ipc.environment import EPOCH_DIR, SESSION_TERMS
from tpusystem_agent.session import threads
from tpusystem_agent.session.host import Host
from tpusystem_agent.session.hub.hub import Hub
from tpusystem_agent.session.interpreter.interpreter import Interpreter
from tpusystem_agent.session.interpreter.packages import Packages
from tpusystem_agent.session.own_output import OwnOutput
from tpusystem_agent.session.peers import Peers


def main() -> None:
    given = json.loads(Path(os.environ.pop(SESSION_TERMS)).read_text())
    terms, folder = SessionTerms(**given["terms"]), Path(os.environ[EPOCH_DIR])
    peers = Peers()
    hub = Hub(terms, peers) if peers.process == 0 else None
    post = hub.from_own_host if hub else peers.post
    output = OwnOutput(folder.parent, post, peers.batch_seconds if peers.process else 0)
    packages = Packages(Path(given["environments"]), terms.owner or terms.key_digest)
    interpreter = Interpreter(peers.process, folder.parent / run_folders.FILES, packages, output.publish)
    host = Host(peers.process, interpreter, output.publish, post)
    listener = hub.start(host.receive) if hub else threads.start(lambda: peers.listen(host.receive))

    # A pasted program would end the session with its last line.
    jax.distributed.shutdown = lambda: None
    host.serve()
    listener.join()


main()
