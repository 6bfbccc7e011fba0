"""Where and when a job may run: its nodes, their features, and the jobs that it waits for."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from clustermgr.client.connection import Connection
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import After, Submission
from clustermgr.dialects.slurm import hostlists, records

_UNTIL: dict[str, Any] = {
    "afterok": "success",
    "afterany": "end",
    "afternotok": "failure",
    "aftercorr": "each",
}
MAX_DEPENDENCIES = 2000  # each costs a request
_FEATURE = re.compile(r"[A-Za-z0-9_.+:-]+")


def requirements(options: Mapping[str, str]) -> Iterator[str]:
    """Clauses that must all hold."""
    if len(listed := listed_nodes(options)) > 1:
        yield _among(listed)
    if options.get("exclude"):
        yield f"!{_among(hostlists.expand(options['exclude']))}"
    if constraint := options.get("constraint"):
        yield _features(constraint)


def listed_nodes(options: Mapping[str, str]) -> list[str]:
    text = options.get("nodelist", "")
    return list(dict.fromkeys(hostlists.expand(text))) if text else []


def _among(names: list[str]) -> str:
    return f"stringListIMember(Machine, {json.dumps(','.join(names))})"


def _features(constraint: str) -> str:
    """A feature is an attribute that is true, or a word in the attribute Features."""
    if _FEATURE.sub("", constraint).strip("&|,() "):
        raise BadInput(f"--constraint={constraint} is not supported. Join features with & and |.")

    def has(name: re.Match[str]) -> str:
        listed = f'stringListIMember("{name[0]}", Features)'
        return f"({listed} || TARGET.{name[0]} =?= true)" if name[0].isidentifier() else listed

    joined = re.sub(r"[&,]+", " && ", re.sub(r"\|+", " || ", constraint))
    return f"({_FEATURE.sub(has, joined)})"


def add_dependencies(submission: Submission, text: str, connection: Connection) -> None:
    if "?" in text:
        raise BadInput("--dependency with ? is not supported: a job waits for all that it names.")
    if len(re.findall(r"(?:^|[:,])[0-9]", text)) > MAX_DEPENDENCIES:
        raise BadInput(f"--dependency may name {MAX_DEPENDENCIES:,} jobs.")
    for part in filter(None, dict.fromkeys(text.split(","))):
        kind, *jobs = ("afterany", part) if part[0].isdigit() else part.split(":")
        if kind.lower() == "singleton" and not jobs:
            submission.after_any += _namesakes(connection, submission.name)
        elif kind.lower() in _UNTIL and jobs and all(jobs):
            for job in jobs:
                _wait_for(submission, _UNTIL[kind.lower()], job, connection)
        else:
            kinds = ", ".join(_UNTIL)
            raise BadInput(
                f"Job dependency problem: {part} is not one of {kinds} with ids, or singleton."
            )


def _wait_for(submission: Submission, until: Any, job: str, connection: Connection) -> None:
    if not (found := records.resolve(connection, job)):
        raise BadInput(f"Job dependency problem: there is no job {job}.")
    for cluster, _, jobs in (text.partition(".") for text in found):
        first, _, last = jobs.partition("-")
        if jobs:
            submission.waits_for.append(
                After(cluster=int(cluster), first=int(first), last=int(last or first), until=until)
            )
        elif until in ("success", "end"):
            (submission.after if until == "success" else submission.after_any).append(int(cluster))
        else:
            submission.waits_for.append(After(cluster=int(cluster), until=until))


def _namesakes(connection: Connection, name: str) -> list[int]:
    rows = connection.listing("job-clusters/", owner="me", name=name, live=True)
    return [row["id"] for row in rows if row["name"] == name]
