"""scancel: removes jobs, or sends them a signal."""

import os
import sys
from collections import defaultdict
from collections.abc import Mapping

from clustermgr.client.connection import Connection
from clustermgr.core.errors import BadInput, Forbidden
from clustermgr.core.signals import parse_signal
from clustermgr.dialects.slurm import commands, ids, records
from clustermgr.dialects.slurm.arguments import Syntax, items
from clustermgr.dialects.slurm.commands import Failure
from clustermgr.dialects.slurm.queries import acting, narrowing
from clustermgr.dialects.slurm.records import Job

_FILTERS = """A,account= n,name,jobname= w,nodelist= p,partition= q,qos= R,reservation= t,state=
    u,user= wckey="""
SYNTAX = Syntax(
    "scancel",
    f"{_FILTERS} me b,batch ctld f,full H,hurry i,interactive M,clusters,cluster= Q,quiet "
    "s,signal= v,verbose",
)
_FILTER_NAMES = {"me", "account", "name", "nodelist", "partition", "qos", "reservation", "state"}
_FILTER_NAMES |= {"user", "wckey"}
_FROM_VARIABLES = ("account", "name", "partition", "qos", "state", "user")
# Ours for each of Slurm's, so that the server skips a job whose state has changed meanwhile.
_STATUSES = {"PENDING": ["HELD", "IDLE"], "RUNNING": ["RUNNING"], "SUSPENDED": []}
_DENIED = "Access/permission denied", 210
_NOT_STARTED = "Job can not be altered now, try again later", 228


def main(arguments: list[str]) -> int:
    flags, words = SYNTAX.read(arguments, mixed=True)
    variables = {name: os.environ.get(f"SCANCEL_{name.upper()}") for name in _FROM_VARIABLES}
    options = {name: value for name, value in variables.items() if value} | flags
    named, signal, state = ids.parse(*words), _signal(options), _state(options)
    if not (named or _FILTER_NAMES & options.keys()):
        raise BadInput("No job identification provided")
    if empty := [name for name in _FILTER_NAMES - {"me"} if not options.get(name, "-").strip(", ")]:
        raise BadInput(f"--{empty[0]} is empty.")  # an unset variable must not mean every job
    if steps := [each.text for each in named if each.step not in (None, "batch")]:
        raise BadInput(f"{steps[0]} is one step of a job. Signal its srun, or name the whole job.")

    connection = Connection.configured()
    users = ["me"] if "me" in options else items(options.get("user", ""))
    if name := records.unknown_user(connection, users):
        raise BadInput(f"Invalid user name: {name}")
    names = [options["name"]] if "name" in options else []
    jobs = records.read(
        connection, named, users=users, names=names, parts=narrowing.parts_for(options)
    )
    jobs = [job for job in narrowing.apply(jobs, options) if state in (None, job.state)]
    status = 0 if _FILTER_NAMES & options.keys() else _check(named, jobs, options, signal)
    jobs = [job for job in jobs if job.state == "RUNNING" or not signal]
    if "interactive" in options:
        jobs = [job for job in jobs if _is_confirmed(job, signal)]
    return _act(connection, jobs, options, signal, are_named=bool(named)) or status


def _signal(options: Mapping[str, str]) -> str | None:
    """None cancels, which is what KILL means to Slurm."""
    try:
        signal = parse_signal(options.get("signal", "KILL"))
    except BadInput:
        raise Failure(f"Unknown job signal: {options['signal']}") from None
    return None if signal == "KILL" else signal


def _state(options: Mapping[str, str]) -> str | None:
    if "state" in options and records.state_named(options["state"]) not in _STATUSES:
        raise Failure(
            f"Invalid job state specified: {options['state']}\n"
            "Valid job states are PENDING, RUNNING, and SUSPENDED"
        )
    return records.state_named(options.get("state", ""))


def _check(
    named: list[ids.Id], jobs: list[Job], options: Mapping[str, str], signal: str | None
) -> int:
    """To cancel what is gone is no error. To signal it is."""
    status, by_cluster = 0, acting.by_cluster(jobs)
    for each in named:
        states = {job.state for job in by_cluster[each.cluster] if job.among([each])}
        if not states and (signal or "verbose" in options) and "quiet" not in options:
            gone = (
                "Invalid job id specified" if signal else "Job/step already completing or completed"
            )
            status = _complain(each.text, gone, int(bool(signal)))
        elif signal and states == {"PENDING"}:
            status = _complain(each.text, *_NOT_STARTED)
    return status


def _is_confirmed(job: Job, signal: str | None) -> bool:
    about = f"job_id={job.id} name={job.of.name} partition={job.of.partition}"
    print(f"{'Signal' if signal else 'Cancel'} {about} [y/n]? ", end="", flush=True)
    return sys.stdin.readline().strip().lower().startswith("y")


def _act(
    connection: Connection,
    jobs: list[Job],
    options: Mapping[str, str],
    signal: str | None,
    *,
    are_named: bool,
) -> int:
    """Owner by owner, since the server changes all that a request names or nothing."""
    status, by_owner = 0, defaultdict(list)
    for job in jobs:
        by_owner[job.of.owner, job.of.queue].append(job)
    state = _state(options)
    terms = {"signal": signal} if signal else {"status": _STATUSES[state] if state else []}
    for own in by_owner.values():
        try:
            acting.act(connection, "signal" if signal else "remove", own, **terms)
        except Forbidden:
            if own[0].of.owner == connection.get("users/me/")["username"]:
                raise
            for job in own if are_named or "user" in options else ():
                status = _complain(job.id, *_DENIED)
            continue
        for job in own if "verbose" in options else ():
            deed = f"Signal {signal} to" if signal else "Terminating"
            print(f"scancel: {deed} job {job.id}", file=sys.stderr)
    return status


def _complain(job: str, text: str, status: int) -> int:
    commands.complain("scancel", f"Kill job error on job id {job}: {text}")
    return status
