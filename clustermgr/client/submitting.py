"""Sending a submission, with what the client adds by itself where the server is new enough."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from clustermgr.client import process_settings
from clustermgr.client.connection import Connection, Row
from clustermgr.client.follower.tickets import Ticket, parents_of
from clustermgr.client.versions import ServerTooOld, release_of
from clustermgr.core import job_variables
from clustermgr.core.specs import Submission

_PLAIN = Submission(command=[""])


class Addition(NamedTuple):
    """A field that nobody asked for, so that an older server gets the jobs without it."""

    since: str
    loss: str = ""  # completes "The server runs 1.0.0, so ..."
    matters: Callable[[Submission], bool] = lambda submission: False


_ADDITIONS = {
    "umask": Addition(
        "1.1",
        "jobs make their files with umask 022, not yours",
        lambda submission: submission.umask != 0o002,  # many systems' own choice
    ),
    "limits": Addition(
        "1.1",
        "jobs do not inherit your ulimits",
        lambda submission: bool(submission.limits.keys() - {"nofile", "core"}),
    ),
    "literal": Addition("1.1", "$$(...) in the jobs' text is filled in as HTCondor does", bool),
    "sources": Addition(
        "1.1", "jobs get what you send as it is now, not as their parents leave it", bool
    ),
    "sources_age_seconds": Addition("1.1"),
    "output_mode": Addition(
        "1.1",
        "each retry empties the jobs' output files",
        lambda submission: bool(submission.retries),
    ),
    "return_folders": Addition(
        "1.1",
        "only files at the top of the scratch folder come back, not those in subfolders",
        lambda submission: bool(submission.inputs),
    ),
}


def store(connection: Connection, submission: Submission) -> Row:
    """Return the new job cluster. Its notices include the client's own."""
    submission, notices = _with_settings(submission)
    # Dependents then wait for our word that the files are home.
    headers = {"Clustermgr-Follower": "1"} if submission.folder else {}
    try:
        row = connection.post_once("job-clusters/", submission, headers)
    except ServerTooOld as refusal:
        older, losses = _for_version(submission, refusal.server_version)
        if older == submission:
            raise
        row = connection.post_once("job-clusters/", older, headers)
        notices += (f"The server runs {refusal.server_version}, so {loss}." for loss in losses)
    parents = parents_of(submission)
    if connection.is_outdated and any(Ticket.live(connection, parent) for parent in parents):
        notices.append(
            f"The server runs {connection.server_version}, so these jobs may start before their "
            "parents' files have come back."
        )
    return row | {"notices": [*row["notices"], *notices]}


def schedule(connection: Connection, submission: Submission, cron: str) -> Row:
    """Return the new schedule, which keeps this machine's time zone."""
    from clustermgr.core.times import local_zone  # late: it loads the time zones

    submission, notices = _with_settings(submission)
    asked = {"cron": cron, "time_zone": local_zone(), "submission": submission}
    row = connection.post_once("schedules/", asked)
    return row | {"notices": [*row["notices"], *notices]}


def _with_settings(submission: Submission) -> tuple[Submission, list[str]]:
    notices = job_variables.overridden(
        submission.env,
        nodes=submission.nodes,
        gpus=bool(submission.gpus or submission.gpu_share_mib),
    )
    submission = replace(
        submission,
        umask=process_settings.unusual_umask(),
        limits=process_settings.unusual_limits(notices.append),
    )
    return submission, notices


def _for_version(submission: Submission, version: str) -> tuple[Submission, list[str]]:
    dropped = {
        name: addition
        for name, addition in _ADDITIONS.items()
        if release_of(version) < release_of(addition.since)
        and getattr(submission, name) != getattr(_PLAIN, name)
    }
    losses = [addition.loss for addition in dropped.values() if addition.matters(submission)]
    return replace(submission, **{name: getattr(_PLAIN, name) for name in dropped}), losses
