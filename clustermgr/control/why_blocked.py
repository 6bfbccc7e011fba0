"""Why a job cluster still waits for others, and who can do something about it."""

from clustermgr.control import dependencies
from clustermgr.core.ids import job_id
from clustermgr.core.states import State
from clustermgr.core.units import plural
from jobs import chains, sql, summary
from jobs.chains import Link, Standing
from jobs.models import JobCluster

PARENTS_SHOWN = 5


def explain(cluster: JobCluster) -> str:
    links = chains.upstream(cluster)
    own = [link for link in links if link.cluster_id == cluster.pk]
    sentences = [_waiting_for(link, cluster) for link in own[:PARENTS_SHOWN]]
    if len(own) > PARENTS_SHOWN:
        sentences.append(f"It waits for {len(own) - PARENTS_SHOWN:,} more.")
    if root := chains.root(links):
        sentences.append(_at_the_root(root, is_parent=root.cluster_id == cluster.pk))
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
    if not link.needs_success:
        return (
            f"Waiting for job cluster {parent.pk} to end: {plural(parent.live_count, 'job')} to go."
        )
    return (
        f"Waiting for job cluster {parent.pk} to succeed: "
        f"{parent.finished_count:,} of {plural(parent.size, 'job')} completed."
    )


def _undelivered(parent: JobCluster, *, is_own: bool) -> str:
    waiting = f"Waiting for the results of job cluster {parent.pk} to reach its folder"
    if not parent.followed:
        seconds = sql.UNCONFIRMED_DELIVERY_SECONDS
        return f"{waiting}. Its client does not say when they have, so they get {seconds} s."
    fetch = f"run `clustermgr fetch {parent.pk}` on the machine that submitted it."
    if parent.delivery_problem:
        problem = parent.delivery_problem.rstrip(".") if is_own else "One was not saved"
        return f"{waiting}. {problem}. To try again, {fetch}"
    return f"{waiting}. If that takes long, {fetch}"


def _at_the_root(link: Link, *, is_parent: bool) -> str:
    parent, lead = link.parent, "" if is_parent else "Further up the chain, "
    if link.obstacle:
        sentence = (
            f"{_named(parent, State.KILLED, parent.killed_count, 'was', 'were')} removed, so job "
            f"cluster {link.cluster_id} can never start. `clustermgr rm {link.cluster_id}` ends it."
        )
    elif link.has_failed:
        sentence = (
            f"{_named(parent, State.FAILED, parent.failed_count, 'has', 'have')} failed, and must "
            f"first succeed in `clustermgr retry {parent.pk}`."
        )
    else:
        sentence = (
            f"{_named(parent, State.SUBMITTED, parent.held_count, 'is', 'are')} held until "
            f"`clustermgr release {parent.pk}`."
        )
    return lead + sentence if lead else sentence[0].upper() + sentence[1:]


def _named(cluster: JobCluster, state: State, count: int, verb: str, plural_verb: str) -> str:
    jobs = summary.jobs_in(cluster, state).filter(hold_code__isnull=state != State.SUBMITTED)
    first = job_id(cluster.pk, jobs.order_by("index").values_list("index", flat=True).first() or 0)
    return (
        f"job {first} and {count - 1:,} more {plural_verb}" if count > 1 else f"job {first} {verb}"
    )
