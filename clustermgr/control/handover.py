"""Getting a parent's results to the dependent that reads them.

One that runs in the submitter's folder waits for the follower's word that they are home. One that
sends files had them read at submission, too early, so they are brought up to date as it starts:
from the results that the server holds, or else by its follower, which sends them again.
"""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec
from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.fields.json import KT
from django.utils import timezone

from clustermgr.core import specs
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import fill, literal
from clustermgr.core.specs import Input, Source, Submission, Transfer
from clustermgr.web import topics
from jobs import files, sql
from jobs.dependency_sql import UNCONFIRMED_DELIVERY_SECONDS
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import HoldCode
from jobs.models import Application, Event, JobCluster, Result, StoredFile

MISSING_FILES_NAMED = 100
_HELD_FOR_AN_INPUT = Event.objects.filter(
    cluster=OuterRef("cluster"),
    first__lte=OuterRef("index"),
    last__gte=OuterRef("index"),
    detail__hold_code=HoldCode.NO_INPUT,
)
Filler = Callable[[str], str]


class File(NamedTuple):
    digest: str | None  # None: an empty folder
    executable: bool


class Writer(NamedTuple):
    """An ancestor that may yet change files on its submitter's machine."""

    id: int
    owner_id: int
    followed: bool
    transfer: str
    machine: str | None


class Sources(msgspec.Struct):
    """`JobCluster.sources`."""

    entries: list[Source]
    writers: list[int]
    by_follower: bool


def writers_among(ancestors: Sequence[JobCluster], submission: Submission) -> list[Writer]:
    """The others were done before its files were read, which the user may have edited since."""
    read_at = timezone.now() - timedelta(seconds=submission.sources_age_seconds)
    ids = [ancestor.pk for ancestor in ancestors if not _settled_by(ancestor, read_at)]
    clusters = JobCluster.objects.filter(pk__in=ids, spec_json__has_key="folder").order_by("pk")
    columns = (KT("spec_json__transfer"), KT("spec_json__origin__machine"))
    return [Writer(*row) for row in clusters.values_list("pk", "owner_id", "followed", *columns)]


def _settled_by(cluster: JobCluster, moment: datetime) -> bool:
    at = cluster.ended_at
    if at and cluster.has_results and cluster.followed:
        at = cluster.delivered_at if cluster.delivered_event == cluster.last_event else None
    elif at and cluster.has_results:
        at += timedelta(seconds=UNCONFIRMED_DELIVERY_SECONDS)
    return at is not None and at < moment


def plan(submission: Submission, writers: Sequence[Writer], owner_id: int) -> Sources | None:
    if not submission.sources:
        return None
    machine = submission.origin.machine if submission.origin else None
    # Another's results are private, and on another machine the same path may be another file.
    is_ours = all(
        (writer.transfer, writer.owner_id, writer.machine) == (Transfer.ALWAYS, owner_id, machine)
        for writer in writers
    )
    return Sources(submission.sources, [writer.id for writer in writers], not is_ours)


def stored(sources: Sources | None) -> object:
    return msgspec.to_builtins(sources)


def confirm_delivery(cluster: JobCluster, last_event: int, problem: str) -> None:
    """Take a follower's word on the results that there were at that event."""
    if last_event > cluster.last_event:
        raise BadInput(f"Job cluster {cluster.pk} has no event {last_event}.", field="last_event")
    word: dict[str, Any] = {"followed": True, "delivery_problem": problem}
    if not problem:
        word |= {"delivered_event": last_event, "delivered_at": timezone.now()}
    if JobCluster.objects.filter(pk=cluster.pk, delivered_event__lt=last_event).update(**word):
        topics.notify(scheduler=True)


def start(jobs: Jobs, *, ask_follower: bool = True) -> None:
    """Let a job cluster run whose dependencies are met, unless its follower must first act."""
    if jobs.cluster.after_each or (sources := _sources_of(jobs.cluster)) is None:
        requests.unblock(jobs)
        return
    were_pruned = JobCluster.objects.filter(pk__in=sources.writers).count() < len(sources.writers)
    if not (sources.by_follower or were_pruned):
        _start_with(jobs, sources, _results_of(sources.writers))
    elif not ask_follower:
        _start_with(jobs, sources, {})
    elif not jobs.cluster.awaits_inputs:
        JobCluster.objects.filter(pk=jobs.cluster.pk).update(awaits_inputs=True)
        requests.mark_blocked(jobs, "Its input files are to be sent again.")


def start_some(jobs: Jobs) -> None:
    """Let some jobs run that waited for one job each."""
    if sources := _sources_of(jobs.cluster):
        _refresh(jobs, sources, _results_of(sources.writers))
    requests.make_ready(jobs)


def paths_to_send(cluster: JobCluster) -> list[str]:
    """On the submitter's machine."""
    sources = _sources_of(cluster)
    entries = sources.entries if sources else []
    shares = _shares(cluster, cluster.jobs.all(), entries)
    paths = (filled(each.path) for *_, own, filled in shares for each in own)
    return list(dict.fromkeys(paths))


def take_inputs(cluster: JobCluster, sender: User, sent: Mapping[str, File]) -> None:
    """What is now at or below `paths_to_send`. A repeat changes nothing."""
    if missing := files.missing({file.digest for file in sent.values() if file.digest}, sender):
        raise BadInput(f"The input file {missing[0]} has not been uploaded.", field="files")
    with open_ledger([cluster.pk]) as ledger:
        for locked in ledger.clusters.values():
            if locked.awaits_inputs and (sources := _sources_of(locked)):
                fresh = {posixpath.normpath(path): file for path, file in sent.items()}
                _start_with(Jobs(ledger, locked, locked.jobs.all()), sources, fresh)


def _sources_of(cluster: JobCluster) -> Sources | None:
    return msgspec.convert(cluster.sources, Sources) if cluster.sources else None


def _results_of(cluster_ids: Sequence[int]) -> dict[str, File]:
    """By the path that the follower brings each to. A later one replaces an earlier."""
    clusters = JobCluster.objects.in_bulk(cluster_ids)
    job = "container__attempt__application"
    results = Result.objects.for_owners().filter(**{f"{job}__cluster__in": cluster_ids})
    found = {}
    for cluster_id, index, values, changes, path, *file in results.order_by("pk").values_list(
        *(f"{job}__{name}" for name in ("cluster", "index", "values", "changes")),
        *("path", "file", "executable"),
    ):
        cluster = clusters[cluster_id]
        folder = (changes or {}).get("folder") or cluster.spec.folder or ""
        folder = _filler(cluster, index, values)(folder)
        found[posixpath.normpath(posixpath.join(folder, path))] = File(*file)
    return found


def _start_with(jobs: Jobs, sources: Sources, fresh: Mapping[str, File]) -> None:
    _refresh(jobs, sources, fresh)
    JobCluster.objects.filter(pk=jobs.cluster.pk).update(sources=None)
    requests.unblock(jobs)


def _refresh(jobs: Jobs, sources: Sources, fresh: Mapping[str, File]) -> None:
    """Lay files over the jobs' inputs, and hold those that still lack one."""
    cluster, paths = jobs.cluster, sorted(fresh)
    edited: dict[int, dict[str, object]] = {}
    lacking: defaultdict[str, list[int | None]] = defaultdict(list)
    digests: set[str | None] = set()
    for job_id, changes, entries, filled in _shares(cluster, jobs.rows, sources.entries):
        old = specs.changed(cluster.spec, changes).inputs
        inputs = {filled(each.name): each for each in old}
        for source in entries:
            name, path = filled(source.name), posixpath.normpath(filled(source.path))
            for inner, file in _at_or_below(path, paths, fresh):
                if (target := posixpath.normpath(posixpath.join(name, inner))) != ".":
                    executable = file.executable or (target in inputs and inputs[target].executable)
                    inputs[target] = Input(
                        name=literal(target), digest=file.digest, executable=executable
                    )
                    digests.add(file.digest)
            if name and name not in inputs and not any(n.startswith(f"{name}/") for n in inputs):
                is_named = path in lacking or len(lacking) < MISSING_FILES_NAMED
                lacking[path if is_named else "A file that it sends"].append(job_id)
        if (new := list(inputs.values())) != old:
            change = {"inputs": msgspec.to_builtins(new)}
            specs.changed(cluster.spec, change)  # raises if they are now too many
            if job_id:
                edited[job_id] = {"changes": (changes or {}) | change}
            else:
                JobCluster.objects.filter(pk=cluster.pk).update(
                    spec_json=cluster.spec_json | change
                )
    sql.update_rows(Application, edited)
    cluster.files.add(*StoredFile.objects.filter(pk__in=digests))
    for path, ids in lacking.items():
        rows = jobs.rows if None in ids else jobs.rows.filter(pk__in=list(filter(None, ids)))
        rows = rows.exclude(Exists(_HELD_FOR_AN_INPUT))  # and released, to run without it
        reason = f"{path} was not there at submission, and no job that this one waited for left it."
        requests.hold_queued(
            jobs._replace(rows=rows), reason, requests.SCHEDULER, HoldCode.NO_INPUT
        )


def _shares(
    cluster: JobCluster, jobs: QuerySet[Application], entries: Sequence[Source]
) -> Iterator[tuple[int | None, dict[str, Any] | None, Sequence[Source], Filler]]:
    """Each job's id, changes and sources. If all send the same, one with no id speaks for them."""
    if not entries:
        return
    texts = (text for each in entries for text in (each.name, each.path))
    varies = any("{" in text for text in texts) or any("{" in i.name for i in cluster.spec.inputs)
    for_some = [each for each in entries if each.first or each.last is not None]
    varies = varies or cluster.after_each or bool(for_some)
    if not (varies or jobs.filter(changes__has_key="inputs").exists()):
        yield None, None, entries, str
        return
    for_all = [each for each in entries if not each.first and each.last is None]
    coming, current = sorted(for_some, key=lambda each: -each.first), list[Source]()
    rows = jobs.order_by("index").values_list("pk", "index", "values", "changes")
    for pk, index, values, changes in rows:
        while coming and coming[-1].first <= index:
            current.append(coming.pop())
        current = [each for each in current if each.last is None or each.last >= index]
        yield pk, changes, for_all + current, _filler(cluster, index, values)


def _filler(cluster: JobCluster, index: int, values: list[str] | None) -> Filler:
    named = dict(zip(cluster.variables, values or (), strict=False))
    return partial(fill, cluster=cluster.pk, index=index, values=named)


def _at_or_below(
    path: str, paths: Sequence[str], fresh: Mapping[str, File]
) -> Iterator[tuple[str, File]]:
    """With their names relative to it. `paths` are the keys of `fresh`, in order."""
    if path in fresh:
        yield "", fresh[path]
    prefix = posixpath.join(path, "")
    for position in range(bisect_left(paths, prefix), len(paths)):
        if not paths[position].startswith(prefix):
            break
        yield paths[position].removeprefix(prefix), fresh[paths[position]]
