"""Wires the operator together."""

import argparse
import asyncio
import gc
import logging
import os
import signal
import ssl
import sys
import time
from collections.abc import Coroutine
from datetime import timedelta
from typing import Any

import uvloop
from kubernetes.aio.config import ConfigException
from yarl import URL

from tpusystem.model import open_files
from tpusystem.model.wire import TLS_CURVE
from tpusystem_operator import options, probes
from tpusystem_operator.agents import heap
from tpusystem_operator.agents.authority import Authority
from tpusystem_operator.agents.endpoint import Endpoint
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.controller import Controller
from tpusystem_operator.curve_keeper import CurveKeeper
from tpusystem_operator.decisions.state.snapshot import Defaults
from tpusystem_operator.dispatcher import Dispatcher
from tpusystem_operator.kube import parse
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError, Kube
from tpusystem_operator.kube.connection import Connection
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.lease import Lease, LeaseLost
from tpusystem_operator.kube.watches import HistoryRewound, Watches
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.manifests import bundle
from tpusystem_operator.metrics import Metrics
from tpusystem_operator.notifications.notifier import Notifier
from tpusystem_operator.placer import Placer
from tpusystem_operator.pool_publisher import PoolPublisher
from tpusystem_operator.reconciler import Reconciler
from tpusystem_operator.suspect_keeper import SuspectKeeper
from tpusystem_operator.usage.keeper import UsageKeeper
from tpusystem_operator.workqueue import WorkQueue

log = logging.getLogger(__name__)


async def _operate(flags: argparse.Namespace) -> None:
    api = Kube(await _connect(flags))
    own_endpoint = str(URL.build(scheme="https", host=flags.address, port=flags.port))
    service = f"https://{flags.name}.{flags.namespace}.svc:{flags.port}"
    if not flags.in_pod:
        own_endpoint = service = flags.endpoint or own_endpoint
    lease = Lease(api, flags.namespace, flags.name, flags.identity, own_endpoint)
    queue = WorkQueue()
    cache = Cache(
        queue.wake, queue.placement_changed.set, time.time, flags.watch_namespace, flags.dynamic_slicing
    )
    sessions = Sessions(cache.wake_owner)
    watches = Watches(api, cache, flags.watch_namespace, flags.network_policies)
    metrics = Metrics(cache, sessions, lease)

    authority = await _authority(api, flags)
    tls, life = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), timedelta(seconds=flags.certificate_seconds)
    # Agents never resume a session, so tickets would be wasted work.
    tls.num_tickets = 0
    tls.set_ecdh_curve(TLS_CURVE)
    tls.sslobject_class = heap.TrimsWhenFreed
    authority.issue_into(tls, life)
    writer = ApiWriter(api, cache, lease, service, authority.pem)
    defaults = Defaults(
        flags.worker_image, bundle.agent().sha256, flags.idle_shutdown_seconds, flags.notifications
    )
    dispatcher = Dispatcher(cache, queue.wake, time.time)
    usage = UsageKeeper(api, cache, lease, time.time)
    cache.on_deleted = usage.note_deleted
    events, curves = Events(api), CurveKeeper(api, cache, lease)
    suspects = SuspectKeeper(cache, writer, authority.secret_for("teams"), time.time)
    sessions.on_curves = curves.note
    reconciler = Reconciler(
        cache,
        sessions,
        Placer(cache),
        writer,
        events,
        metrics,
        lease,
        defaults,
        time.time,
        dispatcher,
        usage,
        flags.network_policies,
    )

    async def control() -> None:
        await watches.caught_up.wait()
        log.info("Caught up with %d systems.", len(cache.systems))
        await _first_to_end(
            Controller(queue, reconciler).run(),
            PoolPublisher(cache, writer).publish_for_ever(),
            usage.keep_for_ever(),
            curves.keep_for_ever(),
            suspects.keep_for_ever(),
            Notifier(
                flags.notifications, flags.addresses, cache, writer, events, time.time
            ).notify_for_ever(),
        )

    async def lead() -> None:
        await lease.acquire()
        await _first_to_end(
            lease.keep(),
            watches.watch_our_resources(),
            watches.watch_pods_and_nodes(),
            watches.audit_for_ever(),
            control(),
        )

    # kopf takes these over once it runs, and then its watch returns.
    terminated = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, terminated.set)
    await probes.serve(flags.address, flags.metrics_port, metrics.registry, lambda: watches.are_stalled)
    endpoint = Endpoint(api, cache, sessions, lease, watches.caught_up)
    exit_code = 1
    try:
        serving = endpoint.serve(flags.address, flags.port, tls)
        await _first_to_end(serving, authority.keep_renewing(tls, life), lead(), terminated.wait())
        exit_code = 0
    except LeaseLost:
        log.warning("Another replica leads now. Restarting as the standby.")
    except HistoryRewound:
        log.warning("The API server's objects have gone back in time. Restarting, to read them anew.")
    except Exception:
        log.exception("Stopping.")
    finally:
        await lease.release()
        # Nothing is left to save: all state is in the API server and in the agents.
        os._exit(exit_code)


async def _connect(flags: argparse.Namespace) -> Connection:
    try:
        if flags.in_pod:
            return await Connection.in_pod()
        return await Connection.from_kubeconfig(flags.kubeconfig, flags.context)
    except ConfigException as error:
        sys.exit(
            f"Cannot find the cluster: {error} Give --kubeconfig, or install the operator with its chart."
        )


async def _authority(api: Kube, flags: argparse.Namespace) -> Authority:
    while True:
        try:
            return await Authority.obtain(api, flags.namespace, f"{flags.name}-ca")
        except ApiError as error:
            log.warning("Cannot read the certificate authority yet: %s", error)
            await asyncio.sleep(0.5)


async def _first_to_end(*work: Coroutine[Any, Any, Any]) -> None:
    done, _ = await asyncio.wait(
        [asyncio.create_task(one) for one in work], return_when=asyncio.FIRST_COMPLETED
    )
    for task in done:
        # As kopf stops, it cancels every task that is younger than itself.
        if not task.cancelled():
            task.result()


def main() -> None:
    flags = options.parse()
    options.set_up_logging(flags.log_level, flags.log_format)
    parse.allow_deep_json()
    open_files.raise_limit()
    # Thousands of open requests are many objects, and by default they would all be traced every few seconds.
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    # asyncio's own loop keeps a 256 KiB buffer for each TLS connection.
    uvloop.run(_operate(flags))
