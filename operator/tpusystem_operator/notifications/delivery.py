"""Sends a message to a channel's address, with Apprise."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from tpusystem_operator.notifications.notices import Notice

_IN_FULL = 5
_BY_TITLE = 20


class NotDelivered(Exception):
    """Its text never holds an address, which is a secret."""


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    is_bad: bool

    @classmethod
    def of(cls, notices: Sequence[Notice]) -> "Message":
        """Many notices make one message, with the bad news first."""
        first, *others = notices = sorted(notices, key=lambda one: not one.is_bad)
        if not others:
            return cls(first.title, _body_of(first), first.is_bad)
        parts = [f"{one.title}\n{_body_of(one)}" for one in notices[:_IN_FULL]]
        titles = [one.title for one in notices[_IN_FULL:_BY_TITLE]]
        titles += [f"And {len(notices) - _BY_TITLE:,} more."] * (len(notices) > _BY_TITLE)
        body = "\n\n".join(filter(None, [*parts, "\n".join(titles)]))
        return cls(f"{first.title}, and {len(others):,} more", body, first.is_bad)


def _body_of(notice: Notice) -> str:
    return "\n".join([*notice.lines, f"Next: {notice.command}"])


async def send(address_file: Path, message: Message) -> None:
    """Raises `NotDelivered`. It has its own thread, so a receiver that never answers holds up nothing."""
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            _send(address_file, message)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(
                error if isinstance(error, NotDelivered) else NotDelivered(type(error).__name__)
            )

    threading.Thread(target=work, daemon=True).start()
    await asyncio.wrap_future(outcome)


def _send(address_file: Path, message: Message) -> None:
    # It is large, and many clusters have no channel.
    import apprise

    logging.getLogger("apprise").disabled = True
    try:
        address = address_file.read_text(encoding="utf-8-sig").strip()
    except FileNotFoundError:
        raise NotDelivered(f"the operator's Secret has no key {address_file.name}") from None
    asset = apprise.AppriseAsset(
        app_id="tpusystem", app_desc="tpusystem", app_url="", image_url_mask="", image_url_logo=""
    )
    service = apprise.Apprise.instantiate(address, asset=asset) if len(address.split()) == 1 else None
    if service is None:
        raise NotDelivered(f"the key {address_file.name} of the operator's Secret is not one Apprise URL")
    (sender := apprise.Apprise(asset=asset)).add(service)
    kind = apprise.NotifyType.FAILURE if message.is_bad else apprise.NotifyType.SUCCESS
    if not sender.notify(message.body, message.title, kind, body_format=apprise.NotifyFormat.TEXT):
        raise NotDelivered("its receiver is down, or has refused the message")
