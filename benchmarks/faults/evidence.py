"""What happened in a run. Import this only once Django is set up."""

import math
from collections import defaultdict
from itertools import pairwise

from benchmarks.faults.workload import COMMANDS, SCHEDULED, Order
from clustermgr.core.states import Stream
from jobs import output
from jobs.models import Application, Container, JobCluster

# A report can be recorded a little after the fault that delayed it is seen to be over.
SLACK_SECONDS = 1


class Evidence:
    """Faults, runs, bookings and messages have true times. The database has the head's."""

    def __init__(
        self,
        orders,
        faults,
        runs,
        bookings,
        complaints=(),
        received=(),
        offsets=((-math.inf, 0),),
        standbys=(),
    ):
        self.orders, self.faults, self.runs = orders, faults, runs
        self.bookings = bookings  # by moment, the ids of the containers that booked room
        self.complaints = complaints  # when a node was seen to be unhealthy, its name, and why
        self.received = received  # by the webhook: when, and the text
        self.offsets = offsets  # of the head's clock, as `Clock` has them
        self.standbys = dict(standbys)  # by id, when each was last seen to be one
        self.clusters = {cluster.pk: cluster for cluster in JobCluster.objects.order_by("pk")}
        named = {order.key: order for order in orders if order.kind in COMMANDS}
        named[SCHEDULED] = Order(SCHEDULED, SCHEDULED, 1, 0)
        self.order_of = {order.cluster_id: order for order in orders if order.cluster_id}
        for pk, cluster in self.clusters.items():
            if order := named.get(cluster.name.partition(" ")[0]):
                self.order_of[pk] = order
        self.jobs = list(Application.objects.order_by("pk"))
        self.containers = {}  # with the same keys as the runs
        self.attempts = defaultdict(list)  # by job id, in order
        rows = Container.objects.select_related("node", "attempt__application")
        for container in rows.order_by("attempt__number"):
            attempt = container.attempt
            self.containers[attempt.application.job_id, attempt.number, container.rank] = container
            if container.rank == 0:
                self.attempts[attempt.application.job_id].append(attempt)

    def lines(self):
        """For whoever must trace a breach once the cluster is gone."""
        yield f"The head's clock: {self.offsets}"
        yield from (f"{each.began_at} to {each.over_at}: {each}" for each in self.faults)
        for key, each in self.containers.items():
            moments = (each.attempt.placed_at, each.started_at, each.ended_at)
            times = " ".join(f"{at.timestamp():.2f}" if at else "-" for at in moments)
            yield (
                f"{name_of(key)}, {self.kind_of(key[0])} on {each.node.name}: {times} {each.ending}"
                f" {each.exit_code} {each.message!r} {output.read(each, Stream.STDERR).data}"
            )

    def kind_of(self, job):
        """Of a job, or of its id."""
        order = self.order_of.get(int(str(job).partition(".")[0]))
        return order and order.kind

    def jobs_of(self, order):
        return [job for job in self.jobs if self.order_of.get(job.cluster_id) is order]

    def last_container(self, job):
        attempts = self.attempts[job.job_id]
        return self.containers[job.job_id, attempts[-1].number, 0] if attempts else None

    def signature(self, job):
        """What its last attempt should have printed."""
        return f"{job} {self.attempts[job.job_id][-1].number} 0\n"

    def true_times(self, moment):
        """The earliest and latest that it can have been, since a clock set back repeats itself."""
        at, spans = moment.timestamp(), pairwise([*self.offsets, (math.inf, 0)])
        found = [
            at - offset
            for (since, offset), (until, _) in spans
            if since - SLACK_SECONDS <= at - offset <= until + SLACK_SECONDS
        ]
        # A time that the clock skipped was worked out from one on either side.
        found = found or [at - offset for _, offset in self.offsets]
        return min(found), max(found)

    def faults_between(self, began, ended):
        return [
            fault
            for fault in self.faults
            if fault.began_at is not None and fault.began_at <= ended and began <= fault.over_at
        ]

    def faults_during(self, container):
        """Those of its node and of the head."""
        began = self.true_times(container.attempt.placed_at)[0]
        during = self.faults_between(began, self._heard_at(container))
        return [fault for fault in during if fault.node in (None, container.node.name)]

    def met_a_full_disk(self, container, *, on_head):
        faults = self.faults_during(container)
        return any(fault.kind.fills_disk and (fault.node is None) == on_head for fault in faults)

    def _heard_at(self, container):
        """Its end, files and output can reach the head long after the time on record."""
        if not container.ended_at:
            return math.inf
        ended = self.true_times(container.ended_at)[1]
        booked = (at for at, ids in self.bookings.items() if at > ended and container.pk in ids)
        return max(ended, self.standbys.get(container.pk, 0), *booked) + SLACK_SECONDS

    def silence_since(self, fault):
        """With that of the faults which it overlaps or follows."""
        began = fault.began_at
        alike = [
            other
            for other in self.faults
            if other.node == fault.node and other.kind.silences_node and other.began_at
        ]
        for other in sorted(alike, key=lambda other: -other.over_at):
            if other.over_at + 1 >= began:
                began = min(began, other.began_at)
        return fault.over_at - began


def name_of(key):
    return "{} attempt {} rank {}".format(*key)


def was_cut_off(container):
    return "was silent" in container.message
