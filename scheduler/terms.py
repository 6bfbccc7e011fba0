"""What admission asks of a job beyond its size: its run time, and what it shares with others."""

from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.needs import Needs
from clustermgr.core.units import format_duration
from jobs.models import JobGroup
from scheduler.models import Queue
from scheduler.policies.wording import listed
from scheduler.queues.tree import Tree


def time_limit(
    tree: Tree, queue: Queue, needs: Needs, was: JobGroup | None, *, may_extend: bool
) -> int | None:
    """The job's time limit in the queue. `was` is its group, if it has been admitted before."""
    asked, longest = (
        needs.time_limit_seconds,
        tree.max_time_seconds(queue, interactive=needs.interactive),
    )
    had = was.needs.time_limit_seconds if was else None
    if was and was.queue_id == queue.pk and (asked == had or (asked and had and asked < had)):
        return asked  # from before the rule, or from an administrator
    if asked is None and not (was and was.running):
        return tree.default_time_seconds(queue, interactive=needs.interactive)
    if not longest or may_extend or (asked and asked <= longest):
        return asked
    kind = "a shell" if needs.interactive else "a job"
    wish = f"this one asks for {format_duration(asked)}" if asked else "this one has no time limit"
    raise Refused(
        f"Queue {queue} lets {kind} run for {format_duration(longest)} at most, but {wish}. "
        "Give a --time within that; an administrator can extend it with `clustermgr edit`.",
        field="time_limit_seconds",
    )


def check_preemptible(needs: Needs) -> None:
    """It must be able to give way at any time, and hold nothing but room that others want."""
    for is_so, what in (
        (needs.interactive, "A shell or notebook is never run again"),
        (not needs.requeue, "A job with --no-requeue is never run again"),
        (needs.uses, "A job with --uses would keep others from that limit"),
    ):
        if is_so:
            raise BadInput(f"{what}, so it cannot be preemptible.", field="preemptible")


def check_uses(tree: Tree, needs: Needs) -> list[str]:
    """Refuse more than there is, and return a notice for each name that has no limit."""
    limits, notices = tree.settings.shared_limits, []
    for name, count in needs.uses:
        if name not in limits:
            known = f" There are limits on {listed(sorted(limits))}." if limits else ""
            notices.append(
                f'There is no limit on "{name}", so these jobs may all run at once.{known}'
            )
        elif count > limits[name]:
            raise Refused(
                f"The limit on {name} is {limits[name]:,}, but this job needs {count:,}.",
                field="uses",
            )
    return notices
