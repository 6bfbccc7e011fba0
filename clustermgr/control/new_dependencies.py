"""What a submission must wait for: what it names, and the results that it will read."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from clustermgr.control import handover
from clustermgr.control.handover import Sources, Writer
from clustermgr.core.errors import BadInput, NotFound, Refused
from clustermgr.core.specs import After, JobSpec, Submission, Transfer
from clustermgr.core.units import plural
from jobs import chains
from jobs.dependency_sql import UNCONFIRMED_DELIVERY_SECONDS
from jobs.models import Dependency, JobCluster


class Planned(NamedTuple):
    dependencies: Sequence[Dependency] = ()
    blocked: bool = False
    after_each: bool = False
    sources: object = None  # for `JobCluster.sources`
    notices: Sequence[str] = ()


def plan(submission: Submission, shared: JobSpec, owner_id: int) -> Planned:
    asked = _asked(submission)
    if not asked:
        return Planned()
    ancestry = chains.ancestry({after.cluster for after in asked})
    ids = {after.cluster for after in asked} | {each.on_id for each in ancestry}
    ancestors = JobCluster.objects.defer("spec_json", "sources").in_bulk(ids)
    dependencies = [_checked(after, ancestors.get(after.cluster), submission) for after in asked]
    after_each = any(dependency.each for dependency in dependencies)

    writers = handover.writers_among(list(ancestors.values()), submission)
    sources = handover.plan(submission, writers, owner_id)
    if sources and sources.by_follower and after_each:
        raise Refused(
            "With --after-each, files can be sent only if the jobs waited for are your own, from "
            "this machine, and also start in a scratch folder. "
            "Use --send for both, or for neither.",
            field="sources",
        )
    awaited = set()
    if (shared.folder and shared.transfer is not Transfer.ALWAYS) or (
        sources and sources.by_follower
    ):
        awaited = {writer.id for writer in writers if writer.transfer != Transfer.NEVER}
        dependencies += [each for each in _implied(dependencies, ancestry) if each.on_id in awaited]
        for dependency in dependencies:
            dependency.awaits_delivery = dependency.on_id in awaited

    unmet = chains.unmet(dependencies)
    if obstacle := next(filter(None, (link.obstacle for link in unmet)), None):
        raise Refused(obstacle, field="after")
    blocked = bool(unmet or (sources and not after_each))
    notices = list(_notices(shared, writers, awaited, sources))
    return Planned(dependencies, blocked, after_each, handover.stored(sources), notices)


def _asked(submission: Submission) -> list[After]:
    ends = (
        After(cluster=pk, until="end") for pk in submission.after_any if pk not in submission.after
    )
    asked = (*ends, *(After(cluster=pk) for pk in submission.after), *submission.waits_for)
    return list(
        {(each.cluster, each.first, each.last, each.until): each for each in asked}.values()
    )


def _checked(after: After, parent: JobCluster | None, submission: Submission) -> Dependency:
    if parent is None:
        raise NotFound(f"There is no job cluster {after.cluster} to wait for.", field="after")
    first, last = after.first, after.first if after.last is None else after.last
    has = f"job cluster {parent.pk} has {plural(parent.size, 'job')}"
    if last is not None and (first is None or first > last):
        raise BadInput("A range of jobs needs a first one, up to its last.", field="waits_for")
    if last is not None and last >= parent.size:
        raise NotFound(
            f"There is no job {parent.pk}.{last}: {has}, numbered from 0.", field="after"
        )
    if after.until == "each" and (first is not None or parent.size != submission.size):
        raise BadInput(
            f"--after-each pairs all the jobs of two job clusters of one size, but {has} and this "
            f"one {submission.size:,}."
            if first is None
            else "--after-each takes a whole job cluster.",
            field="waits_for",
        )
    return Dependency(
        on_id=parent.pk,
        first=first,
        last=last,
        needs_success=after.until in ("success", "each"),
        needs_failure=after.until == "failure",
        each=after.until == "each",
    )


def _implied(own: Sequence[Dependency], ancestry: Sequence[Dependency]) -> Iterator[Dependency]:
    """The jobs that must succeed before the parents can, and whose results those do not await.

    Such results may be slower to come home than the parents' own.
    """
    above: dict[int, list[Dependency]] = {}
    for each in ancestry:
        if each.needs_success and not each.awaits_delivery:
            above.setdefault(each.cluster_id, []).append(each)
    pending = [each for each in own if each.needs_success]
    seen = {(each.jobs, each.each) for each in pending}
    while pending:
        near = pending.pop()
        for far in above.get(near.on_id, ()):
            span = near if far.each else far
            implied = Dependency(
                on_id=far.on_id,
                first=span.first,
                last=span.last,
                needs_success=True,
                each=span.each,
            )
            if (implied.jobs, implied.each) not in seen:
                seen.add((implied.jobs, implied.each))
                pending.append(implied)
                yield implied


def _notices(
    spec: JobSpec, writers: Sequence[Writer], awaited: Collection[int], sources: Sources | None
) -> Iterator[str]:
    if silent := [each.id for each in writers if each.id in awaited and not each.followed]:
        yield (
            f"Job cluster {silent[0]} came from a client that does not say when its results are "
            f"home. These jobs allow them {UNCONFIRMED_DELIVERY_SECONDS} s, "
            "and may then read old files."
        )
    if writers and spec.inputs and not sources:
        yield (
            "Files are sent as they are now, even those that the jobs waited for will change. "
            "A client of version 1.1 or later sends the new ones."
        )
