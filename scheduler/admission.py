"""Whether the cluster takes a job, in which queue, and with which defaults filled in."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import NamedTuple

import msgspec
from django.contrib.auth.models import AnonymousUser, User
from django.db import transaction
from django.db.models import Count, Q

from clustermgr.accounts.permissions import is_administrator, is_job
from clustermgr.accounts.users import groups_of
from clustermgr.core.errors import ClusterError, Forbidden, NotFound, Refused
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.specs import JobSpec
from clustermgr.core.units import format_duration, plural
from jobs.models import JobCluster, JobGroup
from scheduler import caps, registered_nodes, terms
from scheduler.feasibility import Feasibility
from scheduler.models import Queue
from scheduler.policies.wording import listed
from scheduler.queues import placement
from scheduler.queues.limits import application_limits
from scheduler.queues.tree import current_tree

# This close to a queue's limit, submissions take turns, so that they count one another.
NEAR_LIMIT = 100


class Admitted(NamedTuple):
    queue: Queue  # shared with other threads: do not change it
    priority: int
    needs: Needs  # with the queue's default label and time limit
    memory_mib: int  # what each container books
    lifetime_seconds: int | None


def may_administer(user: User | AnonymousUser, queue: Queue) -> bool:
    """Whether the user may manage other people's jobs in the queue."""
    if is_administrator(user):
        return True
    if not isinstance(user, User) or not user.is_active or is_job(user):
        return False
    tree = current_tree()
    return tree.grants(tree.queues[queue.path], "administer", user.username, groups_of(user))


def max_lifetime_seconds(queue: Queue) -> int | None:
    tree = current_tree()
    return tree.max_lifetime_seconds(tree.queues[queue.path])


class Admission:
    """Judges one submission or edit."""

    def __init__(self, owner: User, name: str = "", *, needs_node: bool = True) -> None:
        """A DAG's own job needs no node: its runner is on the submitter's machine."""
        self.owner = owner
        self.name = name
        self.tree = current_tree()
        self.notices: list[str] = []  # for the submitter
        self._placed: dict[str | None, Queue] = {}
        self._feasibility = Feasibility(owner) if needs_node else None

    def admit(self, queue: str | None, priority: int | None, needs: Needs) -> Admitted:
        """For new jobs, whose queue the placement rules choose."""
        if queue in self._placed:
            return self.readmit(self._placed[queue], priority, needs)
        path = self._place(queue)
        is_new = placement.nearest_in_use(self.tree, path).path != path
        # A queue made for a job that is then refused must not stay.
        with transaction.atomic() if is_new else nullcontext():
            if is_new:
                placement.make(path)
                self.tree = current_tree()
            self._placed[queue] = self.open_queue(path)
            return self.readmit(self._placed[queue], priority, needs)

    def readmit(
        self,
        queue: Queue,
        priority: int | None,
        needs: Needs,
        *,
        was: JobGroup | None = None,
        actor: User | None = None,
    ) -> Admitted:
        """For jobs that have a queue already, which may since have been stopped.

        For an edit, `was` is the jobs' group and `actor` the one who asks.
        """
        queue = self.tree.queues[queue.path]
        needs = msgspec.structs.replace(
            needs,
            label=self._label(queue, needs.label),
            time_limit_seconds=self._time_limit(queue, needs, was, actor),
        )
        memory_mib = needs.memory_mib or self.tree.default_memory_mib(queue)
        request = Resources(needs.cpus, memory_mib, needs.gpus)
        if needs.preemptible:
            terms.check_preemptible(needs)
        elif self.tree.has_caps and not (
            was and (was.queue_id, was.request) == (queue.pk, request)
        ):
            caps.check_fits(self.tree, queue, self.owner, needs, request)
        for text in terms.check_uses(self.tree, needs) if not was else ():
            self._notice(text)
        if self._feasibility and (
            notice := self._feasibility.check(self.tree, queue, needs, request)
        ):
            self._notice(notice)
        lifetime = self.tree.lifetime_seconds(queue)
        return Admitted(queue, self._priority(queue, priority), needs, memory_mib, lifetime)

    def check_waiting(self, arriving: Mapping[Queue, int]) -> None:
        """Given the number of new jobs for each queue, but for preemptible ones."""
        if self.tree.has_caps:
            caps.check_waiting(self.tree, self.owner, arriving)

    def within_caps(self) -> AbstractContextManager[None]:
        """Around a move or retry of the owner's jobs."""
        return caps.kept(self.tree, self.owner)

    def open_queue(self, name: str, actor: User | None = None) -> Queue:
        """The queue of that name, if it takes jobs from the actor, by default their owner."""
        queue, user = self.tree.find(name), actor or self.owner
        if queue.retired:
            raise Refused(f"Queue {queue} is retired.{self.tree.choices()}", field="queue")
        if not self.tree.is_leaf(queue):
            below = listed(self.tree.children(queue), "or") or "a queue below it"
            raise Refused(f"Queue {queue} only holds other queues. Name {below}.", field="queue")
        if stopped := self.tree.stopped_at(queue):
            raise Refused(
                f"Queue {stopped} is stopped and takes no new jobs. Name another, or try later.",
                field="queue",
            )
        if not self._may_submit(user, queue):
            leaves = filter(self.tree.is_leaf, self.tree.in_use())
            groups = groups_of(user)
            others = [other for other in leaves if self._is_granted(other, user, groups)]
            advice = f"Name {listed(others, 'or')}" if others else "Ask an administrator"
            raise Forbidden(f"{user} may not submit to queue {queue}. {advice}.", field="queue")
        return queue

    def check_room(self, queue: Queue) -> None:
        """Refuse one more job cluster in a queue that has its fill. Call it before storing."""
        limit, user_limit = application_limits(self.tree, self.tree.queues[queue.path])
        if limit is None:
            return
        clusters = JobCluster.objects.filter(queue=queue, ended_at=None)
        counts = {"all": Count("pk"), "own": Count("pk", filter=Q(owner=self.owner))}
        live = clusters.aggregate(**counts)
        if live["all"] + NEAR_LIMIT >= (user_limit or limit):
            Queue.objects.select_for_update(no_key=True).filter(pk=queue.pk).exists()
            live = clusters.aggregate(**counts)
        for count, most, whose in (
            (live["all"], limit, ""),
            (live["own"], user_limit, f" of {self.owner}"),
        ):
            if most is not None and count >= most:
                raise Refused(
                    f"Queue {queue} holds {plural(count, 'unfinished job cluster')}{whose}, and "
                    f"allows {most:,}. Wait for some to end, or submit many jobs as one array.",
                    field="queue",
                )

    def count_sharing(self, spec: JobSpec) -> tuple[int, int]:
        """Of the nodes that the job may use: how many see its folder, and how many there are."""
        queue = placement.nearest_in_use(self.tree, self._place(spec.queue))
        partitions = self.tree.partitions_for(spec.label or self.tree.default_label(queue))
        needs = Needs(host=spec.host, folder=spec.folder, origin=spec.origin)
        request = Resources(spec.cpus, spec.memory_mib or 0, spec.gpus)
        return registered_nodes.count_sharing(partitions, needs, request)

    def usual_path(self) -> str | None:
        """Where the owner's jobs go if they name no queue, or the one that it would be made in."""
        try:
            return placement.nearest_in_use(self.tree, self._place(None)).path
        except ClusterError:
            return None

    def _time_limit(
        self, queue: Queue, needs: Needs, was: JobGroup | None, actor: User | None
    ) -> int | None:
        may_extend = bool(was and actor and is_administrator(actor))
        seconds = terms.time_limit(self.tree, queue, needs, was, may_extend=may_extend)
        if seconds and not needs.time_limit_seconds:
            longest = self.tree.max_time_seconds(queue, interactive=needs.interactive)
            more = f"up to {format_duration(longest)}" if longest else "another"
            self._notice(
                f"The time limit is {format_duration(seconds)}, as set for queue {queue}."
                + ("" if seconds == longest else f" --time gives {more}.")
            )
        return seconds

    def _place(self, asked: str | None) -> str:
        tree, has_default = self.tree, not asked and self.tree.defaults
        if has_default and (default := tree.default_for(self.owner.username, self._owner_groups)):
            return default.path
        rules = placement.parse_rules(self.tree.settings.placement_rules)
        groups = self._owner_groups if rules else []
        who = placement.Submitter(self.owner.username, groups, self.name)
        path = placement.place(self.tree, rules, who, asked)
        if asked and not f".{path}".endswith(f".{asked}"):
            self._notice(f'A placement rule chose queue {path} instead of "{asked}".')
        return path

    @cached_property
    def _owner_groups(self) -> list[str]:
        return groups_of(self.owner)

    def _may_submit(self, user: User, queue: Queue) -> bool:
        if is_administrator(user) or self._is_granted(queue, user, []):
            return True
        groups = self._owner_groups if user == self.owner else groups_of(user)
        return self._is_granted(queue, user, groups)

    def _is_granted(self, queue: Queue, user: User, groups: list[str]) -> bool:
        rights = ("submit", "administer")
        return any(self.tree.grants(queue, right, user.username, groups) for right in rights)

    def _priority(self, queue: Queue, asked: int | None) -> int:
        priority = queue.default_priority if asked is None else asked
        highest = self.tree.settings.max_priority
        if highest is None or priority <= highest:
            return priority
        self._notice(f"Priority {priority} was lowered to {highest}, the highest allowed.")
        return highest

    def _label(self, queue: Queue, asked: str | None) -> str | None:
        label = asked or self.tree.default_label(queue)
        if label and label not in self.tree.labels:
            known = listed(self.tree.labels) or "none"
            raise NotFound(f'There is no node label "{label}". Labels: {known}.', field="label")
        if label and not self.tree.may_use_label(queue, label):
            allowed = listed(self.tree.accessible_labels(queue)) or "none"
            raise Refused(
                f'Queue {queue} may not use the label "{label}". It may use {allowed}.',
                field="label",
            )
        return label

    def _notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
