"""Why a job cluster still waits for others, and who can do something about it."""

from clustermgr.control import dependencies
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status
from clustermgr.core.units import plural
from jobs import chains
from jobs.chains import Link, Standing
from jobs.dependency_sql import UNCONFIRMED_DELIVERY_SECONDS
from jobs.models import JobCluster

PARENTS_SHOWN = 5


def explain(cluster: JobCluster, index: int | None = None) -> str:
    links = chains.upstream(cluster, index)
    own = [link for link in links if link.dependency.cluster_id == cluster.pk]
    sentences = [_waiting_for(link, cluster) for link in own[:PARENTS_SHOWN]]
    if len(own) > PARENTS_SHOWN:
        sentences.append(f"It waits for {len(own) - PARENTS_SHOWN:,} more.")
    if root := chains.root(links):
        sentence = _at_the_root(root)
        is_parent = root.dependency.cluster_id == cluster.pk
        sentences.append(f"J{sentence[1:]}" if is_parent else f"Further up the chain, {sentence}")
    if cluster.awaits_inputs and not own:
        sentences.append(
            "Waiting for its input files to be sent again, as the jobs that it waited for may have "
            f"changed them. If that takes long, run `clustermgr fetch {cluster.pk}` on the machine "
            "that submitted it."
        )
    if dependencies.is_left_waiting(cluster):
        sentences.append(
            f"If that machine is gone, `clustermgr release {cluster.pk}` starts it with old files."
        )
    return " ".join(sentences) or "What it waited for has just ended."


def _waiting_for(link: Link, cluster: JobCluster) -> str:
    parent = link.parent
    if link.standing is Standing.UNDELIVERED:
        return _undelivered(parent, is_own=parent.owner_id == cluster.owner_id)
    counts, dependency = link.counts, link.dependency
    completed = f"{counts[Status.COMPLETED]:,} of {plural(counts.total(), 'job')} completed"
    if link.is_partial:
        return f"Each job waits for the one of its number in job cluster {parent.pk}: {completed}."
    what = _in_words(dependency.jobs)
    if dependency.needs_success:
        outcome, progress = "succeed", completed
    else:
        live = sum(counts[status] for status in (Status.HELD, Status.IDLE, Status.RUNNING))
        outcome, progress = "end", f"{plural(live, 'job')} to go"
    is_one_job = dependency.first is not None and counts.total() == 1
    sentence = f"Waiting for {what} to {outcome}" + ("." if is_one_job else f": {progress}.")
    return sentence + " It runs only after a failure." * dependency.needs_failure


def _in_words(jobs: JobRange) -> str:
    if jobs.first is None:
        return f"job cluster {jobs}"
    return f"job {jobs}" if jobs.first == jobs.last else f"jobs {jobs}"


def _undelivered(parent: JobCluster, *, is_own: bool) -> str:
    waiting = f"Waiting for the results of job cluster {parent.pk} to reach its folder"
    if not parent.followed:
        seconds = UNCONFIRMED_DELIVERY_SECONDS
        return f"{waiting}. Its client does not say when they have, so they get {seconds} s."
    fetch = f"run `clustermgr fetch {parent.pk}` on the machine that submitted it."
    if parent.delivery_problem:
        problem = parent.delivery_problem.rstrip(".") if is_own else "One was not saved"
        return f"{waiting}. {problem}. To try again, {fetch}"
    return f"{waiting}. If that takes long, {fetch}"


def _at_the_root(link: Link) -> str:
    dependency, status = link.dependency, link.cause or Status.HELD
    first, others = link.first_with(status), link.counts[status] - 1
    jobs = f"job {first} and {others:,} more" if others else f"job {first}"
    if status is Status.REMOVED:
        # Of jobs that wait for one each, the others may yet start.
        own = (
            first._replace(cluster=dependency.cluster_id)
            if dependency.each
            else JobRange(dependency.cluster_id)
        )
        return (
            f"{jobs} {'were' if others else 'was'} removed, so {_in_words(own)} can never start. "
            f"`clustermgr rm {own}` ends it."
        )
    if status is Status.FAILED:
        retry = f"`clustermgr retry {dependency.jobs}`"
        return f"{jobs} {'have' if others else 'has'} failed. Fix the cause, then {retry}."
    return f"{jobs} {'are' if others else 'is'} held until `clustermgr release {dependency.jobs}`."
