"""Emptying the outbox. A message stays in it until it is sent, so a crash may repeat one."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta
from functools import cache

from django.db.models import F, QuerySet
from django.db.models.functions import Now

from clustermgr.core.errors import ClusterError, Refused, Unreachable
from clustermgr.notifications import services
from clustermgr.notifications.models import Message

logger = logging.getLogger(__name__)

SENDS_PER_HOUR = 60  # for one user
JOINED_PAST = 3  # more than this many for one address go as one
SUBJECTS_LISTED = 20
FIRST_PAUSE, LONGEST_PAUSE = timedelta(seconds=10), timedelta(minutes=30)
MOST_TRIES = 55  # which take a day
OVER_RATE_PAUSE = timedelta(minutes=5)
KEPT_FOR = timedelta(days=30)
PER_ROUND = 2000
THREADS = 8

Batch = Sequence[Message]  # what goes as one text


def send_due(failures_of: Callable[[int], str]) -> None:
    """`failures_of` words a job cluster's failures."""
    due = Message.objects.filter(state=Message.State.WAITING, due_at__lte=Now())
    messages = list(due.select_related("address").order_by("pk")[:PER_ROUND])
    failures_of = cache(failures_of)
    with ThreadPoolExecutor(THREADS, thread_name_prefix="sending") as threads:
        sends = {
            threads.submit(services.send, batch[0].url, *_text(batch, failures_of)): batch
            for batch in _batches(messages)
        }
        for send in as_completed(sends):
            _record(sends[send], send.exception())


def prune() -> None:
    ended = Message.objects.exclude(state=Message.State.WAITING)
    ended.filter(created_at__lt=Now() - KEPT_FOR).delete()


def _batches(messages: Sequence[Message]) -> Iterator[Batch]:
    by_address = defaultdict(list)
    for message in messages:
        by_address[message.user_id, message.url, message.is_test].append(message)
    sends_left = {user_id: _sends_left(user_id) for user_id in {key[0] for key in by_address}}
    for (user_id, *_), alike in by_address.items():
        if sends_left[user_id] <= 0:
            _rows(alike).update(
                due_at=Now() + OVER_RATE_PAUSE,
                problem=f"It waits, since you get at most {SENDS_PER_HOUR} messages an hour.",
            )
            continue
        is_joined = len(alike) > min(JOINED_PAST, sends_left[user_id])
        for batch in [alike] if is_joined else [[each] for each in alike]:
            sends_left[user_id] -= 1
            yield batch


def _sends_left(user_id: int) -> int:
    """Messages that went as one were tried at one moment."""
    recent = Message.objects.filter(user=user_id, tried_at__gt=Now() - timedelta(hours=1))
    return SENDS_PER_HOUR - recent.values("tried_at").distinct().count()


def _text(batch: Batch, failures_of: Callable[[int], str]) -> tuple[str, str]:
    first = batch[0]
    if len(batch) > 1:
        lines = [services.as_text(each.subject, first.url) for each in batch[:SUBJECTS_LISTED]]
        if more := len(batch) - len(lines):
            lines.append(f"And {more:,} more. `clustermgr notify log` lists them.")
        return f"{len(batch):,} messages from clustermgr", "\n".join(lines)
    if first.lacks_failures_of:
        try:
            first.body = f"{first.body}\n\n{failures_of(first.lacks_failures_of)}".rstrip()
        except Exception:  # one job cluster must not stop everyone's messages
            logger.exception(
                "The failures of job cluster %d were not read", first.lacks_failures_of
            )
        _rows(batch).update(body=first.body, lacks_failures_of=None)
    return first.subject, first.body


def _record(batch: Batch, error: BaseException | None) -> None:
    if error and not isinstance(error, ClusterError):
        # Only its kind: its text may hold the address.
        logger.error("Sending message %d failed with %s", batch[0].pk, type(error).__name__)
        error = Refused("It could not be sent, through a fault of the server's.")
    tries = 1 + min(message.tries for message in batch)
    if error is None:
        state = Message.State.SENT
    elif isinstance(error, Unreachable) and tries < MOST_TRIES and not batch[0].is_test:
        state = Message.State.WAITING
    else:
        state = Message.State.FAILED
    _rows(batch).update(
        state=state,
        problem=str(error or ""),
        tries=F("tries") + 1,
        tried_at=Now(),
        due_at=Now() + min(FIRST_PAUSE * 2 ** min(tries - 1, 10), LONGEST_PAUSE),
    )


def _rows(batch: Batch) -> QuerySet[Message]:
    return Message.objects.filter(pk__in=[message.pk for message in batch])
