"""The operator's flags, which the chart sets, and its logging."""

import argparse
import logging
import os
import socket
import sys
from pathlib import Path

from pythonjsonlogger.json import JsonFormatter

from tpusystem_operator.channels import Settings


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tpusystem-operator",
        description="In a pod, it reads POD_NAME, POD_NAMESPACE and POD_IP. Elsewhere, it uses a kubeconfig.",
    )
    add = parser.add_argument
    add("--name", default="tpusystem", help="names its Service and its Lease; its Secret is NAME-ca")
    add("--watch-namespace", action="append", default=[], help="may be repeated; by default, all of them")
    add("--worker-image", required=True, help="for systems that name no image")
    add("--idle-shutdown-seconds", type=int, help="for systems that set none")
    add(
        "--network-policies",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="gives each system one, which keeps other pods from its own ports",
    )
    add("--dynamic-slicing", action="store_true", help="forms Slices for tpu7x systems on a cluster of cubes")
    add(
        "--notifications",
        type=Settings.model_validate_json,
        default="{}",
        help="the chart's values of that name, as JSON",
    )
    add(
        "--addresses",
        type=Path,
        default="/etc/tpusystem/addresses",
        help="a folder with a file for each channel",
    )
    add("--port", type=int, default=8443, help="for agents; the Service must use the same number")
    add("--metrics-port", type=int, default=8080, help="for /metrics and /healthz")
    add("--certificate-seconds", type=int, default=86400, help="the life of the endpoint's certificate")
    add("--log-level", default="info", choices=["debug", "info", "warning", "error"])
    add("--log-format", default="json", choices=["json", "text"])
    add = parser.add_argument_group("outside a pod").add_argument
    add("--kubeconfig", help="by default, the one that kubectl uses")
    add("--context", help="by default, the current one")
    add(
        "--namespace",
        default=os.environ.get("POD_NAMESPACE", "tpusystem"),
        help="of its Lease and its Secret",
    )
    add("--address", default=os.environ.get("POD_IP", "127.0.0.1"), help="to listen on")
    add("--endpoint", help="the https:// URL at which pods reach it; by default, its address and port")
    options = parser.parse_args()
    options.in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (options.kubeconfig or options.context)
    for variable in ("POD_NAME", "POD_NAMESPACE", "POD_IP") if options.in_pod else ():
        if variable not in os.environ:
            parser.error(f"{variable} is not set. Install the operator with its chart, or give --kubeconfig.")
    if options.endpoint and not options.endpoint.startswith("https://"):
        parser.error("--endpoint must begin with https://.")
    options.identity = os.environ["POD_NAME"] if options.in_pod else f"{socket.gethostname()}-{os.getpid()}"
    return options


def set_up_logging(level: str, form: str) -> None:
    handler = logging.StreamHandler(sys.stdout)
    fields = "%(asctime)s %(levelname)s %(name)s %(message)s"
    # Cloud Logging reads `severity`.
    renamed = {"asctime": "time", "levelname": "severity", "name": "logger"}
    as_json = JsonFormatter(fields, rename_fields=renamed, datefmt="%Y-%m-%dT%H:%M:%S%z")
    handler.setFormatter(as_json if form == "json" else logging.Formatter(fields))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    # kopf would log every event that it hands us.
    logging.getLogger("kopf").setLevel(logging.DEBUG if level == "debug" else logging.WARNING)
