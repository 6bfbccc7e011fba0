"""scontrol: shows jobs, nodes and partitions, and changes jobs and nodes."""

import os
from collections.abc import Iterable

from clustermgr.dialects.slurm import commands, hostlists
from clustermgr.dialects.slurm.arguments import Syntax
from clustermgr.dialects.slurm.commands import Failure

SYNTAX = Syntax(
    "scontrol", "a,all M,clusters,cluster= d,details hide local o,oneliner Q,quiet v,verbose"
)
_CHANGES = ("hold", "uhold", "release", "requeue", "requeuehold", "update")
_ENTITIES = (
    *("jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "configuration"),
    *("hostnames", "hostlist", "hostlistsorted", "reservations"),
)
_NOT_SUPPORTED = (
    *("create", "delete", "notify", "reboot", "reconfigure", "resume", "shutdown"),
    *("suspend", "top", "write", "listpids", "pidinfo", "wait_job"),
)


def main(arguments: list[str]) -> int:
    options, words = SYNTAX.read(arguments, mixed=True)
    if not words:
        raise Failure("scontrol has no prompt here. Give a command, such as: scontrol show job")
    keyword = _meant(words[0], ("show", "ping", "version", *_CHANGES, *_NOT_SUPPORTED))
    if not keyword:
        raise Failure(f"invalid keyword: {words[0]}")
    if keyword in _NOT_SUPPORTED:
        raise Failure(f"scontrol {keyword} is not supported by clustermgr.")
    if keyword == "version":
        print(f"slurm {commands.SLURM_VERSION}")
    elif keyword == "ping":
        # These are imported late: every task of a job may ask for host names, which need no server.
        from clustermgr.dialects.slurm.queries.showing import ping

        return ping()
    elif len(words) == 1:
        raise Failure(f"too few arguments for keyword:{keyword}")
    elif keyword == "show":
        _show(words[1], words[2:], in_one_line="oneliner" in options)
    else:
        from clustermgr.dialects.slurm.queries.changing import change

        return change(keyword, words[1:])
    return 0


def _meant(word: str, choices: Iterable[str]) -> str | None:
    """Any start of a word will do."""
    return next((each for each in choices if word and each.startswith(word.lower())), None)


def _show(what: str, words: list[str], *, in_one_line: bool) -> None:
    typed, _, name = what.partition("=")
    entity, name = _meant(typed, _ENTITIES), ",".join(filter(None, [name, *words]))
    if entity is None:
        raise Failure(f"invalid entity:{typed} for keyword:show ")
    if entity == "reservations":
        print("No reservations in the system")
    elif not entity.startswith("host"):
        from clustermgr.dialects.slurm.queries.showing import show

        show(entity[0], name, in_one_line=in_one_line)
    elif not (text := name or os.environ.get("SLURM_JOB_NODELIST", os.getenv("SLURM_NODELIST"))):
        commands.complain("scontrol", "host list is empty")
    elif entity == "hostnames":
        print(*hostlists.expand(text), sep="\n")
    else:
        if text.startswith("/"):
            with open(text, encoding="utf-8", errors="replace") as file:
                text = file.read(2**24)
        names = hostlists.expand(text)
        print(hostlists.compress(names if entity == "hostlist" else hostlists.in_order(names)))
