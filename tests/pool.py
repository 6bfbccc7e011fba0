"""A cluster in one process: the real database, lifecycle and scheduler, with pretend agents."""

import time
from collections import Counter

from django.contrib.auth.models import User
from django.db.models import F, Sum
from django.db.models.functions import Length

from clustermgr.accounts.models import UnixIdentity
from clustermgr.control import dependencies, membership
from clustermgr.control.submit import submit
from clustermgr.control.sync import sync
from clustermgr.core.abilities import Ability
from clustermgr.core.ids import JobRange
from clustermgr.core.messages import (
    PROTOCOL,
    Gpu,
    JoinRequest,
    NodeFacts,
    OutputPiece,
    Report,
    SyncRequest,
)
from clustermgr.core.resources import Resources
from clustermgr.core.specs import Submission
from clustermgr.core.states import Ending, State, Stream
from clustermgr.core.version import VERSION
from clustermgr.quotas.use import kept_by
from jobs.lifecycle.stages import Stage
from jobs.models import Application, Attempt, Container, GpuLease, JobCluster, JobGroup, OutputChunk
from nodes.models import Installation, Node, NodeLabel
from scheduler.loop.leadership import Leadership
from scheduler.loop.passes import Scheduler


class PretendAgent:
    """Speaks the real protocol, and runs nothing. Its methods take an Application."""

    def __init__(self, name, facts):
        self.name, self.facts = name, facts
        self.token = membership.join(JoinRequest(name, f"instance-{abs(hash(name))}")).token
        self.launches = {}
        self.epoch, self.version = "", 0
        self.reply = None
        self._written = Counter()
        self.sync(facts=facts)

    @property
    def node(self):
        return Node.objects.get(name=self.name)

    def request(self, **fields):
        known = {"epoch": self.epoch, "version": self.version, "holding": list(self.launches)}
        fixed = {"protocol": PROTOCOL, "instance": self.node.instance, "sent_at": time.time()}
        fixed["resends"] = True
        return SyncRequest(**fixed | known | fields)

    def sync(self, **fields):
        self.reply = reply = sync(self.node, self.request(**fields))
        self.epoch, self.version = reply.epoch, reply.version
        self.launches |= {launch.container: launch for launch in reply.launches}
        self.launches = {
            each.container: self.launches[each.container]
            for each in reply.desired
            if each.container in self.launches
        }
        return reply

    def container_of(self, job):
        live = Container.objects.filter(node__name=self.name, ended_at=None)
        return live.get(attempt__application=job).pk

    def start_all(self):
        """Fetch new work, and report everything but standbys as started."""
        self.sync()
        started = [pk for pk, launch in self.launches.items() if not launch.standby]
        self.sync(reports=[Report(pk, started_at=time.time()) for pk in started])

    def write(self, job, data, stream=Stream.STDOUT):
        container = self.container_of(job)
        offset = self._written[container, stream]
        self._written[container, stream] += len(data)
        self.sync(output=[OutputPiece(container, stream, offset, data)])

    def end(self, job, exit_code=0, ending=Ending.EXITED, **fields):
        now = time.time()
        fields = {"started_at": now, "ended_at": now, "exit_code": exit_code} | fields
        self.sync(reports=[Report(self.container_of(job), ending=ending, **fields)])
        job.refresh_from_db()

    def obey_stops(self):
        stopped = [each.container for each in self.sync().desired if each.stop]
        self.sync(reports=[Report(pk, ending=Ending.STOPPED, signal=15) for pk in stopped])

    def go_silent(self):
        """Let the node time-out pass for this node alone, and have the scheduler notice."""
        long_ago = F("heard_at_listening_seconds") - 10**6
        Node.objects.filter(name=self.name).update(heard_at_listening_seconds=long_ago)
        membership.sweep()


class Pool:
    def __init__(self):
        Installation.load()
        self.agents = {}
        self.admin = self.user("admin", is_superuser=True, is_staff=True)
        self.alice = self.user("alice")
        self.leadership = Leadership()
        assert self.leadership.take()
        self.scheduler = Scheduler(self.leadership)

    def user(self, name, **fields):
        user, created = User.objects.get_or_create(username=name, defaults=fields)
        if created:
            UnixIdentity.objects.create(user=user, account=name)
        return user

    def add_node(self, name="n1", cpus=4, memory_mib=16384, gpus=0, label=None, **facts):
        if label:
            NodeLabel.objects.get_or_create(name=label)
        given = {
            "agent_version": VERSION,
            "abilities": list(Ability),
            "boot_id": "first boot",
            "capacity": Resources(cpus, memory_mib, gpus),
            "gpus": [Gpu(index, model="Test GPU", memory_mib=16384) for index in range(gpus)],
            "attributes": {"Machine": name, "OpSys": "LINUX", "Arch": "X86_64"},
            "label": label,
        }
        self.agents[name] = PretendAgent(name, NodeFacts(**given | facts))
        return self.agents[name]

    def submit(self, *command, owner=None, **fields):
        """Return the JobCluster. Fields are a Submission's; the owner is alice unless given."""
        submission = Submission(command=list(command or ["/bin/true"]), **fields)
        return submit(submission, owner or self.alice).cluster

    def submit_job(self, *command, **fields):
        """Return the one Application."""
        return self.submit(*command, **fields).jobs.get()

    def schedule(self, now=None):
        """Make a pass, and let the agents that are there start what they were given."""
        self.leadership.renew(0)
        plan = self.scheduler.run_pass(now)
        dependencies.follow_dependencies(self.scheduler.cluster.decided)
        for agent in self.agents.values():
            if agent.node.is_active:
                agent.start_all()
        return plan

    def agent_of(self, job):
        live = Container.objects.filter(attempt__application=job, ended_at=None, rank=0)
        return self.agents[live.get().node.name]

    def finish(self, job, exit_code=0, **fields):
        self.agent_of(job).end(job, exit_code, **fields)


def whole(cluster):
    return [JobRange(cluster.pk)]


def only(job):
    return [JobRange(job.cluster_id, job.index, job.index)]


def check_invariants():
    """Everything that is stored twice agrees, and the promises that rows can show hold."""
    for cluster in JobCluster.objects.all():
        counts = Counter(cluster.jobs.values_list("state", flat=True))
        assert {state: getattr(cluster, f"{state.lower()}_count") for state in State} == {
            state: counts[state] for state in State
        }, f"counts of {cluster}"
        assert cluster.held_count == cluster.jobs.filter(Stage.HELD.condition).count()
        assert (cluster.ended_at is None) == bool(cluster.live_count)
        numbers = cluster.events.order_by("number").values_list("number", flat=True)
        assert list(numbers) == list(range(1, cluster.last_event + 1)), f"events of {cluster}"
    in_own_group = Application.objects.filter(group__cluster=F("cluster"))
    assert in_own_group.count() == Application.objects.count()  # which no key checks
    for group in JobGroup.objects.all():
        stages = (Stage.WAITING, Stage.STANDBY, Stage.RUNNING)
        counted = [group.jobs.filter(stage.condition).count() for stage in stages]
        assert [group.waiting, group.standby, group.running] == counted, f"counts of {group}"

    placed = Application.objects.filter(Stage.RUNNING.condition | Stage.STANDBY.condition)
    live_attempts = Attempt.objects.filter(ended_at=None)
    live = Container.objects.filter(ended_at=None)
    assert {job.pk for job in placed} == {attempt.application_id for attempt in live_attempts}
    assert {attempt.pk for attempt in live_attempts} == {each.attempt_id for each in live}
    for node in Node.objects.all():
        booked = [each.booked for each in live if each.node_id == node.pk and not each.standby]
        assert (node.booked, node.container_count) == (sum(booked, Resources()), len(booked))
    check_quotas()
    held = sorted((each.node_id, index) for each in live for index in each.gpu_indexes)
    assert sorted(GpuLease.objects.values_list("node", "index")) == held


def check_quotas():
    for user in User.objects.all():
        chunks = OutputChunk.objects.filter(container__attempt__application__cluster__owner=user)
        output = chunks.aggregate(bytes=Sum(Length("data"), default=0))["bytes"]
        files = sum(user.stored_files.values_list("size", flat=True))
        kept = kept_by(user.pk)
        assert (kept.output_bytes, kept.file_bytes) == (output, files), f"what {user} keeps"
