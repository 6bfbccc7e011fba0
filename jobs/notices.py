"""When a job cluster's owner is told of it. `JobCluster.notify` holds what they asked for."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.urls import reverse

from clustermgr.core.errors import ClusterError
from clustermgr.core.specs import Submission
from clustermgr.core.states import EventType
from clustermgr.core.units import plural
from clustermgr.notifications import addresses, outbox, services
from jobs.models import JobCluster

# What can be told, the weightiest first, with what one asks for to hear it.
_NEWS = {"ended": "end", "failed": "fail", "held": "fail", "started": "start"}


def asked_for(submission: Submission, owner: User) -> tuple[dict[str, Any] | None, list[str]]:
    """The value for `JobCluster.notify`, and notices for the submitter."""
    occasions: Sequence[str] | None = submission.notify
    if occasions is None:
        occasions = [] if submission.interactive else addresses.default_of(owner)
    if not occasions:
        is_idle = submission.notify_user and submission.notify is None
        return None, ["notify_user has no effect without notification."] if is_idle else []
    asked: dict[str, Any] = {"on": list(occasions), "told": []}
    notices = []
    if submission.notify_user:
        try:
            if not services.is_mail(submission.notify_user):
                raise ClusterError("It must be a mail address.")
            return asked | {"to": list(services.check(submission.notify_user))}, []
        except ClusterError as error:
            notices.append(f"notify_user is not used. {error}")
    if not owner.addresses.exists():
        notices.append(
            "You asked to be told, but have nowhere to be told at. "
            "Add an address with `clustermgr notify add`, even while the jobs run."
        )
    return asked, notices


def store_due(cluster: JobCluster, events: Iterable[dict[str, Any]]) -> None:
    """Given a ledger's events. What happens in one transaction makes at most one message."""
    asked: Any = cluster.notify
    told = set(asked["told"])
    if "ended" in told and not cluster.ended_at:  # `retry` has reopened it
        told -= {"ended", "held"}
    if not cluster.failed_count:
        told.discard("failed")
    is_so = {
        "ended": cluster.ended_at is not None,
        "failed": cluster.failed_count > 0,
        "held": any(_is_a_surprise_hold(event, cluster) for event in events),
        "started": cluster.running_count > 0,
    }
    new = [news for news in _NEWS if is_so[news] and news not in told]
    asked["told"] = sorted({*told, *new})
    if wanted := [news for news in new if _NEWS[news] in asked["on"]]:
        subject, body = _subject(cluster, wanted[0]), _body(cluster, wanted[0])
        failures_of = cluster.pk if cluster.failed_count else None
        if "to" in asked:
            to, label = asked["to"]
            outbox.mail(cluster.owner_id, to, label, subject, body, failures_of=failures_of)
        else:
            outbox.tell(cluster.owner_id, subject, body, failures_of=failures_of)


def _is_a_surprise_hold(event: dict[str, Any], cluster: JobCluster) -> bool:
    if event["cluster_id"] != cluster.pk or event["type"] != EventType.JOB_HELD:
        return False
    # The event of a job that had to be stopped first names no actor, but its reason does.
    own = rf"Held by {re.escape(cluster.owner.username)}(\.?$|:)"
    return not re.match(own, event["detail"].get("reason", ""))


def _subject(cluster: JobCluster, news: str) -> str:
    if news != "ended":
        words = {"failed": "has a failure", "held": "has held jobs", "started": "has started"}[news]
    elif cluster.finished_count == cluster.size:
        words = "succeeded"
    elif cluster.failed_count:
        words = f"ended with {plural(cluster.failed_count, 'failure')}"
    else:
        words = f"ended with {plural(cluster.killed_count, 'job')} removed"
    return f"Job cluster {cluster.pk} {words}: {cluster.name[:100]}"


def _body(cluster: JobCluster, news: str) -> str:
    """The link comes early, since some services cut a long text."""
    counts = [f"{n:,} {status.lower()}" for status, n in cluster.status_counts.items() if n]
    lines = [
        f"{plural(cluster.size, 'job')}: {', '.join(counts)}.",
        settings.SERVER_URL + reverse("job-cluster", args=[cluster.pk]),
    ]
    if news == "held":
        why, release = f"clustermgr why {cluster.pk}", f"clustermgr release {cluster.pk}"
        lines += ["", f"Read `{why}`, fix the cause, then `{release}`."]
    return "\n".join(lines)
