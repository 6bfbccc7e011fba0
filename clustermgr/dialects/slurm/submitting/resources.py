"""The options that say what a job needs, and where and when it runs, as one submission."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from clustermgr.client.connection import Connection, segment
from clustermgr.client.files import current_folder
from clustermgr.client.variables import sendable
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.placeholders import literal, placeholder
from clustermgr.core.sharing import origin_of
from clustermgr.core.signals import parse_signal
from clustermgr.core.specs import Submission, Transfer
from clustermgr.dialects.slurm import stored, times
from clustermgr.dialects.slurm.submitting import amounts, conditions, variables
from clustermgr.dialects.slurm.submitting.amounts import Amounts, Options
from clustermgr.dialects.slurm.submitting.options import Warn, check_job

_SIGNAL = re.compile(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", re.IGNORECASE)
_MAIL = {"BEGIN": ["start"], "END": ["end"], "FAIL": ["fail"], "ALL": ["start", "fail", "end"]}
_MAIL |= {"NONE": [], "TIME_LIMIT": ["fail"], "INVALID_DEPEND": ["fail"]}


def describe(
    options: Options, command: list[str], connection: Connection, warn: Warn
) -> Submission:
    """One job with the caller's environment, and the SLURM_* variables that are known at submit.

    `command` is taken as it is, so its text should have gone through `literal`.
    """
    check_job(options, warn)
    queue, label = _partition(options, connection, warn)
    wanted = size_of(options, lambda: nodes_for(options, connection, label))
    here = current_folder()
    folder = os.path.abspath(os.path.join(here, options.get("chdir", "")))
    if not os.path.isdir(folder):
        raise BadInput(f"--chdir: there is no folder {folder}.")
    listed = conditions.listed_nodes(options)
    if listed and wanted.nodes > len(listed):
        raise BadInput(f"--nodelist must name all of the job's nodes, which are {wanted.nodes}.")
    clauses = [*conditions.requirements(options), *[f"Cpus == {wanted.cpus}"] * wanted.whole_node]
    submission = Submission(
        command=command,
        name=options["job-name"][:255],
        application_type=stored.APPLICATION_TYPE,
        folder=literal(folder),
        origin=origin_of(Path(folder)),
        transfer=Transfer.NEVER,
        cpus=wanted.cpus,
        memory_mib=wanted.memory_mib,
        gpus=wanted.gpus,
        gpu_share_mib=wanted.shards * amounts.SHARD_MIB or None,
        gpu_model=wanted.gpu_model,
        disk_mib=amounts.size_mib(options, "tmp") or None if "tmp" in options else None,
        nodes=wanted.nodes,
        time_limit_seconds=times.parse_limit(options["time"]) if "time" in options else None,
        queue=queue,
        label=label,
        host=listed[0] if len(listed) == 1 else None,
        requirements=" && ".join(clauses) or None,
        priority=_priority(options),
        begin_at=int(times.parse_moment(options["begin"])) if "begin" in options else None,
        uses=_licences(options.get("licenses", "")),
        attributes=_attributes(options, wanted),
        hold="hold" in options,
        notify=_occasions(options, warn),
        notify_user=options.get("mail-user", "") if "mail-type" in options else "",
    )
    conditions.add_dependencies(submission, options.get("dependency", ""), connection)
    if "signal" in options:
        _add_warning(submission, options["signal"], warn)
    env = sendable(variables.callers(), warn) | variables.of_job(options, submission, wanted, here)
    env = variables.exported(env, options.get("export", "ALL"))
    submission.env = {literal(name): literal(value) for name, value in env.items()}
    submission.env |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), placeholder("cluster"))
    submission.literal = any("$$(" in text for text in (*command, *submission.env.values()))
    return submission


def size_of(options: Options, nodes_there: amounts.Nodes) -> Amounts:
    return amounts.work_out(options, len(conditions.listed_nodes(options)), cache(nodes_there))


def nodes_for(
    options: Options, connection: Connection, label: str | None
) -> Sequence[Mapping[str, Any]]:
    listed = conditions.listed_nodes(options)
    nodes = [node for node in connection.listing("nodes/") if not node["retired"]]
    if listed:
        return [node for node in nodes if node["name"] in listed]
    return [node for node in nodes if node["label"] == label] or nodes


def _partition(
    options: Options, connection: Connection, warn: Warn
) -> tuple[str | None, str | None]:
    """A queue, or else a label."""
    name, *others = options.get("partition", "").split(",")
    if others:
        warn(f"a job waits in one partition, so only {name} is used.")
    if not name:
        return None, None
    with suppress(NotFound):
        connection.get(f"queues/{segment(name)}/")
        return name, None
    if any(label["name"] == name for label in connection.listing("labels/")):
        return None, name
    raise BadInput(f"invalid partition specified: {name}. `sinfo` lists the queues and labels.")


def _priority(options: Options) -> int | None:
    if "nice" not in options:
        return None
    if not re.fullmatch("-?[0-9]{1,10}", text := options["nice"] or "100"):
        raise BadInput(f'Invalid --nice value "{text}".')
    return max(-1_000_000, min(-int(text), 1_000_000)) or None


def _licences(text: str) -> dict[str, int]:
    uses = {}
    for name, _, number in (word.partition(":") for word in text.lower().split(",") if word):
        uses[name] = amounts.count({"licenses": number or "1"}, "licenses") or 1
    return uses


def _occasions(options: Options, warn: Warn) -> list[Any] | None:
    if "mail-type" not in options:
        return None
    words = options["mail-type"].upper().split(",")
    if unknown := [word for word in words if word not in _MAIL]:
        warn(f"--mail-type={','.join(unknown)} is not honoured.")
    return list(dict.fromkeys(occasion for word in words for occasion in _MAIL.get(word, ())))


def _attributes(options: Options, wanted: Amounts) -> dict[str, str]:
    texts = {stored.COMMENT: options.get("comment"), stored.ACCOUNT: options.get("account")}
    attributes = {
        name: json.dumps(text, ensure_ascii=False) for name, text in texts.items() if text
    }
    if amounts.counts_tasks(options):
        attributes[stored.TASKS] = str(wanted.tasks)
    if "cpus-per-task" in options:
        attributes[stored.CPUS_PER_TASK] = str(amounts.count(options, "cpus-per-task"))
    return attributes


def _add_warning(submission: Submission, text: str, warn: Warn) -> None:
    if not (asked := _SIGNAL.fullmatch(text)):
        raise BadInput("Invalid --signal specification. Give one such as B:USR1@120.")
    seconds, limit = max(int(asked[3] or 60), 1), submission.time_limit_seconds
    if limit and seconds >= limit:
        seconds = limit // 2
        warn(f"--signal={text} would come before the job starts, so it is sent after {seconds} s.")
    submission.warning_signal, submission.warning_seconds = parse_signal(asked[2]), seconds
    submission.warn_first_only = "B" in (asked[1] or "").upper()
