"""sbatch: a script, its directives, SBATCH_* variables and flags become one submission."""

import os
import re
import sys
import time
from functools import partial

from clustermgr.client import submitting
from clustermgr.client.collisions import shared_files
from clustermgr.client.connection import Connection
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.polling import Poller
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.placeholders import placeholder
from clustermgr.core.specs import MAX_JOBS, Submission
from clustermgr.dialects.slurm import commands, stored
from clustermgr.dialects.slurm.arguments import Syntax
from clustermgr.dialects.slurm.submitting import (
    amounts,
    batch_step,
    directives,
    resources,
    variables,
)
from clustermgr.dialects.slurm.submitting.options import SHARED, Warn

SYNTAX = Syntax(
    "sbatch",
    f"""{SHARED} a,array= o,output= e,error= i,input= open-mode= export= export-file= requeue
    no-requeue wrap= parsable W,wait test-only ignore-pbs""",
)
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")


def main(arguments: list[str]) -> int:
    warn, connection = partial(commands.warn, "sbatch"), Connection.configured()
    submission, options = prepare(arguments, connection, warn)
    if "test-only" in options:
        print(f"sbatch: {_forecast(submission, options, connection)}", file=sys.stderr)
        return 0
    with uninterrupted(warn):
        try:
            row = submitting.store(connection, submission)
        except (BadInput, Refused) as error:
            raise Refused(f"Batch job submission failed: {error}") from None
        for text in row["notices"]:
            warn(text)
        if "quiet" not in options:
            said = row["id"] if "parsable" in options else f"Submitted batch job {row['id']}"
            print(said, flush=True)
    return _wait(connection, row["id"]) if "wait" in options else 0


def prepare(
    arguments: list[str], connection: Connection, warn: Warn
) -> tuple[Submission, dict[str, str]]:
    """The submission, and the options from all three sources."""
    flags, words = SYNTAX.read(arguments)
    name, script = _script(flags, words)
    from_variables = variables.options_from("SBATCH_", ARRAY_INX="array", WAIT="wait")
    options = directives.merged(directives.read(script, SYNTAX, warn), from_variables, flags)
    options["job-name"] = options.get("job-name") or os.path.basename(name)
    if "export-file" in options:
        raise BadInput("--export-file is not supported. Use --export=NAME=VALUE,...")
    if options.get("open-mode", "t")[:1].lower() not in ("a", "t"):
        raise BadInput("Invalid --open-mode specification. Give append or truncate.")
    submission = resources.describe(options, batch_step.command(name, words[1:]), connection, warn)
    submission.requeue = amounts.last_of(options, "requeue", "no-requeue") != "no-requeue"
    if "array" in options:
        _make_array(submission, options["array"])
    batch_step.add_script(submission, script, options)
    for text in shared_files(submission):
        warn(text.replace("the job's number", "%a"))
    return submission, options


def _script(flags: dict[str, str], words: list[str]) -> tuple[str, str]:
    """Its name, and its text."""
    if "wrap" in flags:
        if words:
            raise BadInput("Script arguments not permitted with --wrap option")
        return "wrap", directives.script_text(os.fsencode(f"#!/bin/sh\n{flags['wrap']}\n"))
    if not words:
        return "sbatch", directives.script_text(
            sys.stdin.buffer.read(directives.MAX_SCRIPT_BYTES + 1)
        )
    if ":" in words[:1]:
        raise BadInput("heterogeneous jobs are not supported.")
    try:
        with open(words[0], "rb") as file:
            data = file.read(directives.MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Unable to open file {words[0]}: {error.strerror}") from None
    return os.path.abspath(words[0]), directives.script_text(data)


def _make_array(submission: Submission, text: str) -> None:
    listed, has_limit, limit = text.partition("%")
    ranges = []
    for part in listed.strip("[]").split(","):
        bounds = _RANGE.fullmatch(part)
        first, last, step = (
            (int(n) for n in (bounds[1], bounds[2] or bounds[1], bounds[3] or 1))
            if bounds
            else (1, 0, 0)
        )
        if first > last or not step or (has_limit and not re.fullmatch("[0-9]{1,6}", limit)):
            raise BadInput(f"Invalid job array specification: {text}. Give one such as 1-9:2,20%4.")
        ranges.append(range(first, last + 1, step))
    if sum(map(len, ranges)) > MAX_JOBS:
        raise BadInput(f"Invalid job array specification: an array may have {MAX_JOBS:,} jobs.")
    tasks = sorted(set().union(*ranges))
    submission.variables = [stored.TASK, stored.ID_SUFFIX]
    submission.items = [[str(task), stored.id_suffix(place)] for place, task in enumerate(tasks)]
    submission.max_running = int(limit or 0) or None
    own_id = placeholder("cluster") + placeholder(stored.ID_SUFFIX)
    submission.env |= {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), own_id),
        "SLURM_ARRAY_JOB_ID": placeholder("cluster"),
        "SLURM_ARRAY_TASK_ID": placeholder(stored.TASK),
        "SLURM_ARRAY_TASK_COUNT": str(len(tasks)),
        "SLURM_ARRAY_TASK_MIN": str(tasks[0]),
        "SLURM_ARRAY_TASK_MAX": str(tasks[-1]),
        "SLURM_ARRAY_TASK_STEP": str(ranges[0].step if len(ranges) == 1 else 1),
    }


def _forecast(submission: Submission, options: dict[str, str], connection: Connection) -> str:
    """By the nodes' sizes and present bookings. Nothing is submitted."""
    nodes = resources.nodes_for(options, connection, submission.label)
    wanted = resources.size_of(options, lambda: nodes)
    if len(large_enough := amounts.fitting(wanted, nodes)) < wanted.nodes:
        raise Refused(f"allocation failure: {amounts.NO_SUCH_NODES}")
    rooms = [
        {
            **node,
            **{
                name: node[name] - node[f"booked_{name}"] for name in ("cpus", "gpus", "memory_mib")
            },
        }
        for node in large_enough
        if node["state"] == "RUNNING"
    ]
    free = amounts.fitting(wanted, rooms)
    is_now = len(free) >= wanted.nodes and "dependency" not in options
    start = time.localtime(max(submission.begin_at or 0, time.time()))
    when = time.strftime("%Y-%m-%dT%H:%M:%S", start) if is_now else "Unknown"
    names = ",".join(node["name"] for node in (free if is_now else large_enough)[: wanted.nodes])
    return (
        f"Job 0 to start at {when} using {wanted.cpus * wanted.nodes} processors on nodes {names} "
        f"in partition {submission.env['SLURM_JOB_PARTITION']}"
    )


def _wait(connection: Connection, cluster_id: int) -> int:
    """As in Slurm: the highest exit code, and 1 for a job that gave none. A hold is waited out."""
    poller, path = Poller(connection), f"job-clusters/{cluster_id}/"
    cluster = poller.poll(path)
    while not cluster["ended_at"]:
        is_held = cluster["counts"]["HELD"]
        news = {"until": "changed", "after": cluster["last_event"]} if is_held else {}
        cluster = poller.poll(path, **news)
    if cluster["counts"]["COMPLETED"] == cluster["size"]:
        return 0
    failures = poller.get(f"{path}summary/")["failures"]
    return max((failure["exit_code"] or 1 for failure in failures), default=1)
