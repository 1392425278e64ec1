"""Reports a failure of a kubeconfig's `exec` plugin. The library alone would go on without credentials."""

from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from kubernetes.config.config_exception import ConfigException
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import FileOrData, KubeConfigLoader

from tpusystem.client.errors import Forbidden, Unreachable
from tpusystem.model.errors import quoted


class PluginCheckingLoader(KubeConfigLoader):
    expiry: datetime
    _user: Any
    _cluster: Any

    def _load_from_exec_plugin(self) -> bool:
        """The library calls it again from five minutes before a token expires."""
        if "exec" not in self._user:
            return False
        plugin = self._user["exec"]
        # Like kubectl, we look for a relative command next to the kubeconfig that names it.
        folder = Path(self._user.path).absolute().parent
        try:
            self._take(ExecProvider(plugin, folder, self._cluster).run())
        except (ConfigException, OSError, AttributeError, TypeError, ValueError) as error:
            message = f"Cannot log in to the cluster: {_explain(plugin.value, error)}"
            if not hasattr(self, "expiry"):
                raise Forbidden(message) from error
            if self.expiry <= datetime.now(timezone.utc):
                # It has worked before, so the network may only be down, and whoever waits should try again.
                raise Unreachable(message) from error
        return True

    def _take(self, status: dict[str, str]) -> None:
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        elif status.get("clientCertificateData") and status.get("clientKeyData"):
            self.cert_file, self.key_file = (
                FileOrData(status, None, data_key_name=name, base64_file_content=False).as_file()
                for name in ("clientCertificateData", "clientKeyData")
            )
        else:
            raise ConfigException("it gave neither a token nor a certificate with its key")
        if status.get("expirationTimestamp"):
            self.expiry = parse_rfc3339(status["expirationTimestamp"])


def _explain(plugin: dict[str, Any], error: Exception) -> str:
    name = f"the kubeconfig's credential plugin {quoted(plugin.get('command', ''))}"
    if isinstance(error, FileNotFoundError):
        return f"{name} is not installed. {_as_line(plugin.get('installHint') or 'Put it on your PATH.')}"
    # On a terminal the plugin prints its own error, and the library fails because it captured none.
    cause = "see its output" if isinstance(error, AttributeError) else str(error).removeprefix("exec: ")
    return f"{name} failed: {_as_line(cause).rstrip('.')}."


def _as_line(text: str) -> str:
    return " ".join(text.split())
