"""Filling a running cluster's database with more than this machine could really run."""

import itertools
import os

import django
import msgspec

from clustermgr.core.abilities import Ability
from clustermgr.core.messages import Gpu, NodeFacts
from clustermgr.core.resources import Resources
from clustermgr.core.specs import Submission


def attach(cluster):
    """Point this process's Django at the cluster. Import models only after this."""
    os.environ["DATABASE_URL"] = cluster.database_url
    django.setup()


def facts(name, cpus, gpus=0):
    attributes = {"Machine": name, "OpSys": "LINUX", "Arch": "X86_64"}
    return NodeFacts(
        agent_version="1.0.0",
        boot_id="boot",
        capacity=Resources(cpus, 65536, gpus),
        gpus=[Gpu(index, model="NVIDIA A100", memory_mib=81920) for index in range(gpus)],
        abilities=[Ability.GPU_SHARES.value] if gpus else [],
        attributes=attributes,
    )


def add_nodes(count, cpus, gpus=0):
    from nodes.models import THIS_TRANSACTION, Node

    Node.objects.bulk_create(
        Node(
            name=(name := f"n{number:05}"),
            instance="benchmark",
            state="RUNNING",
            cpus=cpus,
            memory_mib=65536,
            gpus=gpus,
            facts_json=msgspec.to_builtins(facts(name, cpus, gpus)),
            heard_at_listening_seconds=1e9,  # no agent will ever be heard from
        )
        for number in range(count)
    )
    Node.objects.update(changed_in=THIS_TRANSACTION)  # for a scheduler that is already running


def choose_scheduler(kind):
    from scheduler.models import SchedulerSettings

    settings = SchedulerSettings.load()
    settings.kind = kind
    settings.save()


def add_waiting_jobs(clusters, jobs_each, queue_count, **needs):
    return list(itertools.islice(submissions(jobs_each, queue_count, **needs), clusters))


def submissions(jobs_each, queue_count, **needs):
    """Job clusters of 50 users and four sizes, spread over the queues, as they are asked for."""
    from django.contrib.auth.models import User

    from clustermgr.accounts.models import UnixIdentity
    from clustermgr.control.submit import submit
    from scheduler import queues
    from scheduler.models import Queue

    root = queues.find("root")
    paths = [Queue.objects.create(path=f"root.q{n}", parent=root).path for n in range(queue_count)]
    users = [User.objects.create(username=f"user{n}") for n in range(50)]
    UnixIdentity.objects.bulk_create(UnixIdentity(user=u, account=u.username) for u in users)
    for number in itertools.count():
        submission = Submission(
            command=["/bin/true"],
            count=jobs_each,
            memory_mib=512 * (1 + number % 4),
            queue=paths[number % queue_count],
            **needs,
        )
        yield submit(submission, users[number // 3 % len(users)])
