"""Which system a notebook uses, and with which of its folder's files."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpusystem.client.client import connect
from tpusystem.client.session.listener import Listener
from tpusystem.client.session.session import Session
from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.model.errors import InvalidSpec

_NOTEBOOKS = ("*.ipynb", ".ipynb_checkpoints")


@dataclass(frozen=True)
class NotebookSettings:
    system: str
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None
    sends_files: bool = True
    options: dict[str, Any] = field(default_factory=dict)
    """These are passed to `Client.session`."""

    def session(self, listener: Listener) -> Session:
        """Returns a session that takes no chips before its first cell."""
        options = dict(self.options)
        options["exclude"] = [*_NOTEBOOKS, *options.get("exclude", ())]
        if self.sends_files:
            try:
                with warnings.catch_warnings(action="ignore"):
                    FileChoice.given(options.get("include", ()), options["exclude"]).scan(".").read_all()
                options["directory"] = Path.cwd()
            except InvalidSpec as error:
                # People keep notebooks in their home folder, or beside their data.
                listener.notice(f"The session starts without this folder's files. {error}")
        client = connect(self.namespace, context=self.context, kubeconfig=self.kubeconfig)
        session = client.session(self.system, wait=False, **options)
        session.listener = listener
        return session
