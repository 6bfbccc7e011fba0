"""`scontrol hold`, `release`, `requeue` and `update`."""

import os
import re
import signal
import sys
from collections.abc import Callable
from typing import Any

from clustermgr.client.connection import Connection, segment
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused
from clustermgr.core.specs import MAX_JOBS
from clustermgr.dialects.slurm import commands, hostlists, ids, records, times
from clustermgr.dialects.slurm.commands import Failure
from clustermgr.dialects.slurm.queries import acting
from clustermgr.dialects.slurm.records import Job
from clustermgr.dialects.slurm.submitting import amounts

_UNKNOWN, _FINISHED = "Invalid job id specified", "Job has already finished"
_DISABLED = "Requested operation is presently disabled"
_NUMBER = re.compile("-?[0-9]{1,9}")
_GPUS = re.compile("(?:gres[:/])?gpu(?:[:=]([0-9]{1,4}))?")
Change = Callable[[Connection, list[Job]], None]


def change(keyword: str, words: list[str]) -> int:
    connection = Connection.configured()
    if keyword != "update":
        key, has_key, value = " ".join(words).partition("=")
        if has_key and key.lower() in ("name", "jobname"):
            jobs = records.read(connection, users=["me"], names=[value])
            return _attempt(connection, value, jobs, _CHANGES[keyword], keyword)
        return _for_each(connection, value if has_key else key, _CHANGES[keyword], keyword)
    terms = dict(_term(word) for word in words)
    if job := terms.pop("jobid", None) or terms.pop("job", None):
        return _for_each(connection, job, _update(terms), keyword)
    if nodes := terms.pop("nodename", None) or terms.pop("node", None):
        return _update_nodes(connection, hostlists.expand(nodes), terms)
    raise Failure(
        'No valid entity in update command\nInput line must include "NodeName" or "JobId"'
    )


def _term(word: str) -> tuple[str, str]:
    """TimeLimit+=5 is TimeLimit=+5."""
    key, has_value, value = word.partition("=")
    if not has_value:
        raise Failure(f"Invalid input: {word}\nRequest aborted")
    return (key[:-1].lower(), key[-1] + value) if key[-1:] in ("+", "-") else (key.lower(), value)


def _for_each(connection: Connection, text: str, act: Change, keyword: str) -> int:
    try:
        named = ids.parse(text)
    except ids.InvalidId as error:
        return _attempt(connection, error.text, [], act, keyword)
    if not named:
        raise Failure(f"too few arguments for keyword:{keyword}")
    found = acting.by_cluster(records.read(connection, named, since=0))
    shares = ([*filter(None, (job.among([one]) for job in found[one.cluster]))] for one in named)
    return max(
        _attempt(connection, one.text, jobs, act, keyword)
        for one, jobs in zip(named, shares, strict=True)
    )


def _attempt(connection: Connection, name: str, jobs: list[Job], act: Change, keyword: str) -> int:
    try:
        if not jobs:
            raise Refused(_UNKNOWN)
        act(connection, jobs)
    except Refused as error:
        text = (
            "Access/permission denied" if isinstance(error, Forbidden) else str(error).rstrip(".")
        )
        print(f"{text} for job {name}", file=sys.stderr)
        if keyword in ("hold", "uhold", "release"):
            print(f"slurm_suspend error: {text}", file=sys.stderr)
        return 1
    return 0


def _live(jobs: list[Job]) -> list[Job]:
    if not (live := [job for job in jobs if not job.ended_at]):
        raise Refused(_FINISHED)
    return live


def _hold(connection: Connection, jobs: list[Job]) -> None:
    """As in Slurm, a job that runs is not stopped."""
    acting.act(connection, "hold", _live(jobs), status=["IDLE"])
    if all(job.state == "RUNNING" for job in _live(jobs)):
        commands.warn("scontrol", f"job {jobs[0].id} runs on. `scontrol requeuehold` stops it.")


def _release(connection: Connection, jobs: list[Job]) -> None:
    acting.act(connection, "release", _live(jobs))


def _requeue(connection: Connection, jobs: list[Job]) -> None:
    running = [job for job in jobs if job.state == "RUNNING"]
    failed = [job for job in jobs if job.ended_at and job.state not in ("COMPLETED", "CANCELLED")]
    _check_requeue(running + failed, jobs)
    acting.act(connection, "requeue", running)
    acting.act(connection, "retry", failed)


def _requeue_and_hold(connection: Connection, jobs: list[Job]) -> None:
    running = [job for job in jobs if job.state == "RUNNING"]
    _check_requeue(running, jobs)
    acting.act(connection, "hold", running)


def _check_requeue(chosen: list[Job], jobs: list[Job]) -> None:
    if not chosen:
        _live(jobs)
        raise Refused("Job is pending execution")
    if not all(job.of.requeue for job in chosen):
        raise Refused(_DISABLED)
    if "SLURM_JOB_ID" in os.environ:
        # A job that requeues itself can be stopped before we have answered it.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


_CHANGES: dict[str, Change] = {"hold": _hold, "uhold": _hold, "release": _release}
_CHANGES |= {"requeue": _requeue, "requeuehold": _requeue_and_hold}


def _update(terms: dict[str, str]) -> Change:
    if not terms:
        raise Failure("No changes specified")

    def update(connection: Connection, jobs: list[Job]) -> None:
        by_group: dict[int, list[Job]] = {}
        for job in _live(jobs):
            by_group.setdefault(job.group, []).append(job)
        edits = [(own, _edit(connection, terms, own[0])) for own in by_group.values()]
        if not sum(acting.act(connection, "edit", own, **edit) for own, edit in edits):
            raise Refused("Job is no longer pending execution")

    return update


def _edit(connection: Connection, terms: dict[str, str], job: Job) -> dict[str, Any]:
    edit: dict[str, Any] = {}
    for key, value in terms.items():
        if key == "timelimit":
            edit["time_limit_seconds"] = _time_limit(value, job)
        elif key == "partition":
            edit |= _partition(connection, value, job)
        elif key == "nice":
            edit["priority"] = -_number(key, value or "100")
        elif key == "arraytaskthrottle":
            edit["max_running"] = _number(key, value) or MAX_JOBS
        elif key in ("numcpus", "mincpusnode"):
            edit["cpus"] = -(-_number(key, value) // (job.of.nodes if key == "numcpus" else 1))
        elif key in ("minmemorynode", "minmemorycpu"):
            times_over = job.of.cpus if key == "minmemorycpu" else 1
            edit["memory_mib"] = amounts.size_mib({"mem": value}, "mem") * times_over
        elif key in ("gres", "trespernode") and (gpus := _GPUS.fullmatch(value)):
            edit["gpus"] = int(gpus[1] or 1)
        elif key in ("nodelist", "reqnodelist") and len(hostlists.expand(value)) <= 1:
            edit["host"] = value
        elif key == "dependency" and value in ("", "0"):
            edit["drop_after"] = sorted({each.cluster for each in job.of.dependencies or ()})
        else:
            raise Failure(
                f"Update of this parameter is not supported: {key}={value}\nRequest aborted"
            )
    if edit.get("drop_after") == []:  # it waits for nothing, which is what was asked
        edit = {"priority": job.of.priority} | edit
    return edit


def _number(key: str, text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise BadInput(f"Invalid {key} value: {text}")
    return int(text)


def _time_limit(text: str, job: Job) -> int:
    sign = {"+": 1, "-": -1}.get(text[:1]) if text != "-1" else None
    try:
        seconds = times.parse_limit(text[1:] if sign else text)
    except BadInput:
        raise BadInput("Invalid TimeLimit value") from None
    if not seconds:
        raise Refused("A time limit can be raised, but not taken away")
    if not sign:
        return seconds
    if not (limit := job.of.time_limit_seconds) or limit + sign * seconds <= 0:
        raise Refused("Requested time limit is invalid (missing or exceeds some limit)")
    return limit + sign * seconds


def _partition(connection: Connection, name: str, job: Job) -> dict[str, str]:
    """A queue, or else a label."""
    for kind, term in (("queues", "queue"), ("labels", "label")):
        try:
            connection.get(f"{kind}/{segment(name)}/")
        except (BadInput, NotFound):
            continue
        return ({"label": ""} if job.of.label else {}) | {term: name}
    raise Refused("Invalid partition name specified")


def _update_nodes(connection: Connection, names: list[str], terms: dict[str, str]) -> int:
    state, reason = terms.pop("state", "").lower(), terms.pop("reason", "")
    if terms:
        raise Failure(f"Update of this parameter is not supported: {min(terms)}\nRequest aborted")
    if state not in ("drain", "down", "resume", "undrain", "idle"):
        raise Failure(
            f"Invalid input: State={state}\nValid states are: DOWN DRAIN IDLE RESUME UNDRAIN"
        )
    drains = state in ("drain", "down")
    if drains and not reason:
        raise Failure("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    body = {"reason": reason, "deadline_seconds": 0 if state == "down" else None} if drains else {}
    for name in names:
        try:
            connection.post(f"nodes/{segment(name)}/{'drain' if drains else 'resume'}/", body)
        except Refused as error:
            text = "Invalid node name specified" if isinstance(error, NotFound) else error
            raise Failure(f"slurm_update error: {text}") from None
    return 0
