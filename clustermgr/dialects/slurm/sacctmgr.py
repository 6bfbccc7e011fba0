"""sacctmgr: shows users, accounts, associations, the one QOS and the cluster.

clustermgr has no accounts. A user's are their groups, and any that their recent jobs have named.
"""

import time
from collections.abc import Iterator, Mapping
from operator import methodcaller
from urllib.parse import urlsplit

from clustermgr.client.connection import Connection, Row
from clustermgr.core.errors import Forbidden
from clustermgr.dialects.slurm import records, stored
from clustermgr.dialects.slurm.arguments import Syntax, items
from clustermgr.dialects.slurm.commands import Failure
from clustermgr.dialects.slurm.queries import layouts
from clustermgr.dialects.slurm.queries.job_fields import CLUSTER, QOS
from clustermgr.dialects.slurm.queries.layouts import Field

SYNTAX = Syntax(
    "sacctmgr",
    "i,immediate n,noheader p,parsable P,parsable2 Q,quiet r,readonly s,associations v,verbose",
)
DEFAULT_ACCOUNT = "default"
_RECENT_SECONDS = 86400
# A name, its width, and its title if that differs.
_NAMES = """Account:10 AdminLevel:9:Admin Cluster:10 ControlHost:15 ControlPort:12
    DefaultAccount:10:Def_Acct DefaultQOS:9:Def_QOS Description:20:Descr Fairshare:9:Share Flags:40
    GraceTime:10 GrpCPUs:8 GrpJobs:7 GrpNodes:8 GrpSubmitJobs:9:GrpSubmit GrpTRES:13 GrpTRESMins:13
    GrpTRESRunMins:13 GrpWall:11 MaxCPUMins:11 MaxCPUs:8 MaxJobs:7
    MaxJobsPerAccount:9:MaxJobsPA MaxJobsPerUser:9:MaxJobsPU MaxNodes:8 MaxSubmitJobs:9:MaxSubmit
    MaxSubmitJobsPerAccount:11:MaxSubmitPA MaxSubmitJobsPerUser:11:MaxSubmitPU MaxTRES:13
    MaxTRESMins:13 MaxTRESPerAccount:13:MaxTRESPA MaxTRESPerJob:13:MaxTRES MaxTRESPerNode:14
    MaxTRESPerUser:13:MaxTRESPU MaxWallDurationPerJob:11:MaxWall MinTRES:13 Name:10
    Organization:20:Org Partition:10 Preempt:10 PreemptExemptTime:19 PreemptMode:11 Priority:10
    QOSLevel:20:QOS RPC:5 User:10 UsageFactor:11 UsageThreshold:10:UsageThres"""
_LIMITS = "GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit"
_FORMATS = {
    "users": "User,DefaultAccount,Admin",
    "accounts": "Account,Descr,Org",
    "associations": f"Cluster,Account,User,Partition,Share,Priority,{_LIMITS},MaxWall,MaxTRESMins,"
    "QOS,DefaultQOS,GrpTRESRunMin",
    "qos": "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,"
    "UsageFactor,GrpTRES,GrpTRESMins,GrpTRESRunMin,GrpJobs,GrpSubmit,GrpWall,MaxTRES,"
    "MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,"
    "MaxSubmitPA,MinTRES",
    "clusters": "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,"
    "MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS",
}
_OF_ASSOCIATIONS = "Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins"
_WITH_ASSOCIATIONS = {"users": "Cluster,Account", "accounts": "Cluster,User"}
# The title of what a bare name selects by.
_NAMED_BY = {"users": "User", "accounts": "Account", "qos": "Name", "clusters": "Cluster"}
_CONDITIONS = {"users": "User", "accounts": "Account", "clusters": "Cluster", "qos": "QOS"}


def main(arguments: list[str]) -> int:
    options, words = SYNTAX.read(arguments, mixed=True)
    if not words or not any(verb.startswith(words[0].lower() or "?") for verb in ("show", "list")):
        raise Failure(
            f"invalid keyword: {''.join(words[:1])}\nOnly show and list are supported. "
            "`clustermgr users` and `clustermgr queues` make changes."
        )
    typed = "".join(words[1:2]).lower() or "?"
    if not (entity := next((name for name in _FORMATS if name.startswith(typed)), None)):
        raise Failure(
            "No valid entity in list command\n"
            'Input line must include "Account", "Association", "Cluster", "QOS", or "User"'
        )
    text, conditions, with_associations = _terms(entity, words[2:])
    with_associations |= "associations" in options
    if not text and with_associations and entity in _WITH_ASSOCIATIONS:
        text = f"{_FORMATS[entity]},{_WITH_ASSOCIATIONS[entity]},{_OF_ASSOCIATIONS},QOS,DefaultQOS"
    try:
        columns = layouts.report_columns(text or _FORMATS[entity], _fields())
    except KeyError as error:
        raise Failure(f"Unknown field '{error.args[0]}'") from None
    rows = _rows(Connection.configured(), entity, conditions, with_associations)
    layouts.print_report(columns, [map(column.field.value, rows) for column in columns], options)
    return 0


def _fields() -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for name, width, *titled in (word.split(":") for word in _NAMES.split()):
        title = titled[0].replace("_", " ") if titled else name
        field = Field(title, methodcaller("get", title, ""), width=int(width))
        fields |= dict.fromkeys((name.lower(), title.lower()), field)
    return fields


def _terms(entity: str, words: list[str]) -> tuple[str, dict[str, list[str]], bool]:
    """The format, the values wanted under each title, and whether "withassoc" was said."""
    formats, with_associations = [], False
    conditions: dict[str, list[str]] = {}
    for word in words:
        key, has_value, value = word.partition("=")
        key = key.lower() or "?"
        if not has_value and (key == "where" or key.startswith("with")):
            with_associations |= key.startswith("witha")
        elif has_value and "format".startswith(key):
            formats.append(value)
        else:
            titles = _CONDITIONS | ({"names": _NAMED_BY[entity]} if entity in _NAMED_BY else {})
            key, value = (key, value) if has_value else ("names", word)
            if not (title := next((t for name, t in titles.items() if name.startswith(key)), None)):
                raise Failure(f" Unknown condition: {word}")
            conditions.setdefault(title, []).extend(items(value))
    return ",".join(formats), conditions, with_associations


def _rows(
    connection: Connection, entity: str, conditions: dict[str, list[str]], with_associations: bool
) -> list[Row]:
    shared = {"Cluster": CLUSTER, "Share": 1, "QOS": QOS}
    if entity == "qos":
        rows: list[Row] = [{"Name": QOS, "Priority": 0, "GraceTime": "00:00:00"}]
        rows[0] |= {"PreemptMode": "cluster", "UsageFactor": "1.000000"}
    elif entity == "clusters":
        server = urlsplit(connection.url)
        rows = [{"ControlHost": server.hostname, "ControlPort": server.port or ""}]
    else:
        rows = list(_associations(connection, conditions.pop("User", [])))
    rows = [shared | row for row in rows]
    rows = [row for row in rows if all(row.get(t) in values for t, values in conditions.items())]
    if entity in _WITH_ASSOCIATIONS and not with_associations:
        return list({row[_NAMED_BY[entity]]: row for row in reversed(rows)}.values())[::-1]
    return rows


def _associations(connection: Connection, names: list[str]) -> Iterator[Row]:
    me = connection.get("users/me/")
    wanted = {me["username"] if records.our_user(name) == "me" else name: name for name in names}
    users: list[Mapping[str, object]] = [me]
    if wanted.keys() != {me["username"]}:
        try:
            users = list(connection.listing("users/", page_size=10_000))
        except Forbidden:  # a job's own token sees only its owner
            users = [me]
    for user in users:
        name, groups = str(user["username"]), user["groups"]
        assert isinstance(groups, list)
        if user["active"] and (name in wanted or not wanted):
            accounts = [
                DEFAULT_ACCOUNT,
                *groups,
                *(_named_lately(connection) if user == me else ()),
            ]
            for account in dict.fromkeys(accounts):
                row = dict.fromkeys(("Account", "Descr", "Org"), account)
                level = "Administrator" if user["admin"] else "None"
                yield row | {
                    "User": wanted.get(name, name),
                    "Def Acct": DEFAULT_ACCOUNT,
                    "Admin": level,
                }


def _named_lately(connection: Connection) -> list[str]:
    """Tools take an account from `sacct`, and then check it here."""
    since = time.time() - _RECENT_SECONDS
    jobs = records.read(connection, users=["me"], since=since, parts=["specs"])
    groups = {job.group: job.of for job in jobs}.values()
    return sorted({group.attribute(stored.ACCOUNT) for group in groups} - {""})
