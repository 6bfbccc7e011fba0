"""A random history of a small cluster, with its own record of what really ran."""

import random
from dataclasses import dataclass, field
from datetime import timedelta
from types import SimpleNamespace

from django.utils import timezone

import tests.pool
from clustermgr.control import actions, membership
from clustermgr.control.actions import Edit
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending
from jobs.models import Application
from nodes import clock
from nodes.models import Node
from scheduler import queues
from scheduler.models import Queue
from tests.pool import only

QUEUES = ("root.default", "root.other")


@dataclass
class Run:
    """One container, as its node saw it."""

    job: str
    attempt: int
    node: str
    owner: str
    cpus: int
    stays: list = field(default_factory=list)  # when it came to each queue, from its start
    end: object = None

    def parts(self, now):
        ends = [at for at, _ in self.stays[1:]] + [now]
        for (start, queue), end in zip(self.stays, ends, strict=True):
            yield queue, start, max(start, min(end, self.end or now))


class History:
    def __init__(self, pool, monkeypatch, seed, start):
        self.pool, self.random, self.start, self.now = pool, random.Random(seed), start, start
        self.runs, self.jobs, self.queue_of, self.dead = {}, {}, {}, set()
        monkeypatch.setattr(timezone, "now", lambda: self.now)
        monkeypatch.setattr(clock, "now", lambda: self.now)
        monkeypatch.setattr(tests.pool, "time", SimpleNamespace(time=lambda: self.now.timestamp()))
        Queue.objects.create(path=QUEUES[1], parent=queues.find("root"))
        self.owners = [pool.alice, pool.user("bob")]
        for name in ("n1", "n2", "n3"):
            pool.add_node(name, cpus=4)
        for _ in range(3):
            self.submit()
        self.settle()

    def step(self):
        self.now += timedelta(seconds=self.random.randint(1, 5000))
        on_jobs = [self.hold, self.move, self.move, self.requeue, self.end, self.end]
        others = [self.submit, self.resume_work, self.drain, self.lose_node, self.revive]
        running = [run for run in self.runs.values() if run.end is None]
        deed = self.random.choice(others + on_jobs * bool(running))
        if deed in on_jobs:
            deed(self.jobs[self.random.choice(running).job])
        else:
            deed()
        self.settle()

    def submit(self):
        pick = self.random.choice
        queue = pick(QUEUES)
        shape = {"count": pick([1, 2]), "cpus": pick([1, 2]), "nodes": pick([1, 1, 1, 2])}
        cluster = self.pool.submit(
            owner=pick(self.owners), queue=queue, requeue=pick([True, True, False]), **shape
        )
        for job in Application.objects.filter(cluster=cluster):
            self.jobs[job.job_id], self.queue_of[job.job_id] = job, queue

    def hold(self, job):
        actions.hold(only(job), self.pool.admin)

    def requeue(self, job):
        actions.requeue(only(job), self.pool.admin)

    def resume_work(self):
        every = [jobs for job in self.jobs.values() for jobs in only(job)]
        actions.release(every, self.pool.admin)
        actions.retry(every, self.pool.admin)

    def move(self, job):
        queue = self.queue_of[job.job_id] = QUEUES[self.queue_of[job.job_id] == QUEUES[0]]
        actions.edit(only(job), self.pool.admin, Edit(queue=queue))
        for run in self.runs.values():
            if run.job == job.job_id:
                run.stays.append((self.now, queue))

    def end(self, job):
        code = self.random.choice([0, 1])
        for pk, run in self.runs.items():
            if run.job == job.job_id and run.end is None:
                self._report_end(pk, Ending.EXITED, exit_code=code)

    def drain(self):
        node = self.random.choice(list(self.pool.agents.values())).node
        if node.drained_at:
            membership.resume(node, self.pool.admin)
        else:
            membership.drain(node, self.pool.admin, deadline=self.now)
            membership.sweep()

    def lose_node(self):
        """It dies just after a heartbeat, and is given up on ten minutes later."""
        if len(self.dead) < 2:
            name = self.random.choice(sorted(self.pool.agents.keys() - self.dead))
            self.dead.add(name)
            Node.objects.filter(name=name).update(heard_at=self.now)
            for run in self.runs.values():
                if run.node == name:
                    run.end = run.end or self.now
            self.now += timedelta(minutes=10)
            self.pool.agents[name].go_silent()

    def revive(self):
        if self.dead:
            agent = self.pool.agents[min(self.dead)]
            self.dead.remove(agent.name)
            agent.launches.clear()
            agent.sync(facts=agent.facts)
            agent.sync()

    def settle(self):
        """Living nodes stop what they are told to, and then start what they are given."""
        living = [agent for name, agent in self.pool.agents.items() if name not in self.dead]
        for agent in living:
            for desired in agent.sync().desired:
                if desired.stop:
                    self._report_end(desired.container, Ending.STOPPED, signal=15)
        membership.sweep()
        self.pool.leadership.renew(0)
        self.pool.scheduler.run_pass(self.now.timestamp())
        for agent in living:
            agent.sync()
            new = [launch for pk, launch in agent.launches.items() if pk not in self.runs]
            agent.sync(reports=[self._take(agent, launch) for launch in new])

    def _take(self, agent, launch):
        if launch.standby:
            return Report(launch.container, ending=Ending.NEVER_STARTED)
        job = self.jobs[f"{launch.cluster}.{launch.index}"]
        owner, stay = job.cluster.owner.username, (self.now, self.queue_of[job.job_id])
        run = Run(job.job_id, launch.attempt, agent.name, owner, launch.booked.cpus, [stay])
        self.runs[launch.container] = run
        return Report(launch.container, started_at=self.now.timestamp())

    def _report_end(self, pk, ending, **how):
        run = self.runs[pk]
        run.end = self.now
        report = Report(pk, ended_at=self.now.timestamp(), ending=ending, **how)
        self.pool.agents[run.node].sync(reports=[report])

    def run_seconds(self, job_id):
        """Of its latest attempt."""
        runs = [run for run in self.runs.values() if run.job == job_id]
        latest = [run for run in runs if run.attempt == max(each.attempt for each in runs)]
        if not latest:
            return None
        start, end = (
            min(run.stays[0][0] for run in latest),
            max(run.end or self.now for run in latest),
        )
        return (end - start).total_seconds()

    def cpu_seconds(self, since=None, until=None, **wanted):
        since, until = since or self.start, until or self.now
        return sum(
            run.cpus * max((min(end, until) - max(start, since)).total_seconds(), 0)
            for run in self.runs.values()
            for queue, start, end in run.parts(self.now)
            if wanted.items() <= {"job": run.job, "user": run.owner, "queue": queue}.items()
        )
