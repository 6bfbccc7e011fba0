"""A short life for a cluster, which leaves something in each table that outlasts an upgrade."""

import hashlib
import io
import time
from datetime import timedelta

from django.apps import apps
from django.contrib.auth.models import Group
from django.db.models import DateTimeField, F
from django.utils import timezone

from clustermgr.accounts import tokens, users
from clustermgr.accounts.models import Token
from clustermgr.control import actions, dags, membership
from clustermgr.core.bundles import Bundle, SmallFile
from clustermgr.core.dags import NewDag
from clustermgr.core.frames import Purpose
from clustermgr.core.messages import ResultFile
from clustermgr.core.sharing import Origin
from clustermgr.core.specs import After, Change, Input, Policy, Submission
from clustermgr.core.states import Ending, Stream
from clustermgr.notifications import addresses
from clustermgr.notifications.models import Message
from clustermgr.schedules import firing, keeping
from clustermgr.schedules.models import Schedule
from jobs import files
from jobs.models import Container
from scheduler import caps
from scheduler.queues import commands
from tests.pool import Pool, check_invariants, only, whole
from tests.release import backup
from tests.samples.feeding import feed
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity

PASSING = ("Episode", "LoginFailure", "PendingCall", "QueueSample")


def play():
    pool = Pool()
    bob = _people(pool)
    small = pool.add_node("small", cpus=8)
    pool.add_node("large", cpus=8, gpus=2, label="gpu")
    labelled = "root.accessible-node-labels.gpu.capacity = 100\n"
    labelled += "root.default.accessible-node-labels.gpu.capacity = 100\n"
    import_capacity(pool, TWO_QUEUES + labelled + "root.ml.user-limit-factor = 2")

    sweep = _sweep(pool, small)
    _files(pool, small, bob)
    _lost_node(pool)
    actions.remove(whole(pool.submit(owner=bob, count=2)), bob, "not needed")
    pool.submit("train", "--gpu", gpus=1, label="gpu", name="still running")
    pool.schedule()
    pool.submit("report", after=[sweep.pk], name="after the sweep")
    held = pool.submit(count=2, policy=Policy(periodic_remove="NumJobStarts > 3"), priority=5)
    actions.hold(whole(held), pool.alice, "until Monday")
    actions.edit(only(held.jobs.get(index=1)), pool.alice, actions.Edit(cpus=2))
    membership.drain(small.node, pool.admin, "a new disk")
    pool.submit(owner=bob, folder="/data/bob", origin=Origin("small"), requirements="Cpus > 1")
    pool.schedule()

    _rules(pool, bob)
    _long_work(pool)
    _schedule_and_messages(pool)

    pool.leadership.give_up()  # the lease names this machine
    check_invariants()
    for model in apps.get_models():
        if not model.__module__.startswith("django.") and model.__name__ not in PASSING:
            assert model.objects.exists(), f"Give {model.__name__} a row."
        _age(model)


def _age(model):
    """What is said of recent things would not be said once the backup had grown old."""
    times = [field.name for field in model._meta.fields if isinstance(field, DateTimeField)]
    model.objects.update(**{name: F(name) - timedelta(days=3650) for name in times})


def _people(pool):
    pool.alice.set_password(backup.PASSWORD)
    pool.alice.save()
    pool.alice.groups.add(Group.objects.create(name="researchers"))
    users.disable(users.add("carol"))
    _token(backup.ADMIN_TOKEN, user=pool.admin, name="laptop")
    _token(backup.READ_ONLY_TOKEN, user=pool.alice, name="dashboard", read_only=True)
    tokens.revoke(_token(backup.REVOKED_TOKEN, user=pool.alice, name="leaked"))
    tokens.issue(user=pool.alice, name="expiring", lifetime=timedelta(days=36_500))
    pool.alice.oidc_identities.create(issuer="https://id.lab.test", subject="17", name="alice")
    return pool.user("bob")


def _token(secret, **fields):
    token = tokens.issue(**fields).token
    Token.objects.filter(pk=token.pk).update(digest=hashlib.sha256(secret.encode()).hexdigest())
    return token


def _sweep(pool, node):
    """One job succeeds, one fails twice, one runs out of memory and one out of time."""
    sweep = pool.submit(
        *("train", "--rate", "{rate}"),
        name="sweep: café ☕",
        queue="ml",
        env={"SEED": "{index}"},
        variables=["rate"],
        items=[["0.1"], ["0.01"], ["1e-3"], ["a\tb"]],
        changes=[Change(first=1, last=1, fields={"retries": 1})],
        memory_mib=512,
        time_limit_seconds=3600,
        tags=["paper"],
    )
    good, bad, greedy, slow = sweep.jobs.order_by("index")
    pool.schedule()
    node.write(good, "loss 0.25 ✓\n".encode() + bytes([0, 255]))
    node.write(bad, b"Traceback\n", Stream.STDERR)
    # Long enough to leave some usage.
    Container.objects.update(started_at=timezone.now() - timedelta(minutes=30))
    node.end(good, started_at=time.time() - 1800, cpu_seconds=1500.5, peak_memory_mib=300)
    node.end(bad, 3)
    node.end(greedy, None, Ending.OUT_OF_MEMORY, signal=9, peak_memory_mib=512)
    node.end(slow, None, Ending.OUT_OF_TIME, signal=15)
    pool.schedule(time.time() + 600)
    node.write(bad, b"Traceback again\n", Stream.STDERR)
    node.end(bad, 4)
    return sweep


def _files(pool, node, owner):
    def stored(content, uploader=None):
        digest = hashlib.sha256(content).hexdigest()
        return files.store(digest, io.BytesIO(content), uploader).digest

    table = Input(name="table.csv", digest=stored(b"a,b\n1,2\n", owner))
    job = pool.submit_job("sum", "table.csv", owner=owner, inputs=[table], queue="ml")
    pool.schedule()
    node.end(job, results=[ResultFile("sum.txt", stored(b"3\n")), ResultFile("empty")])


def _lost_node(pool):
    """A job on two nodes, which loses one of them and is then removed."""
    flaky = pool.add_node("flaky", cpus=8)
    job = pool.submit_job("allreduce", nodes=2)
    pool.schedule()
    flaky.go_silent()
    pool.agents["small"].obey_stops()
    actions.remove(only(job), pool.admin)


def _rules(pool, bob):
    rules = commands.QueueEdit(max_per_user={"gpus": 2}, max_time_seconds=86400)
    commands.edit("ml", rules, pool.admin)
    commands.edit_settings(commands.SettingsEdit(limits={"matlab": 3}), pool.admin)
    caps.set_exception(bob, pool.admin, {"gpus": 4})


def _long_work(pool):
    """Job clusters 9 to 12: one that shares a GPU, a DAG, one that has ended, and its dependent."""
    node, on_gpus = pool.agents["large"], {"label": "gpu", "gpu_share_mib": 4096}
    saving = pool.submit_job(
        "train", **on_gpus, uses={"matlab": 1}, checkpoint=["state"], checkpoint_exit_code=85
    )
    pool.schedule()
    state = SmallFile(hashlib.sha256(backup.CHECKPOINT).hexdigest(), backup.CHECKPOINT)
    files.store_small(Bundle([state]))
    node.end(saving, 85, results=[ResultFile("state", state.digest, checkpoint=True)])
    pool.schedule()
    feed(saving, 60, gpus=[80], gpu_memory_mib=2000)
    visit = {"index": 0, "attempt": 2, "rank": 0, "purpose": Purpose.FORWARD, "port": 6006}
    saving.cluster.entries.create(user=pool.alice, **visit)

    flow = {"nodes": ["fetch", "fit"], "links": [([0], [1])], "done": [0]}
    dags.store(NewDag(name="flow.dag", folder="/data", host="laptop", **flow), pool.alice)

    sampled = pool.submit_job("evaluate", **on_gpus)
    pool.schedule()
    feed(sampled, 3600, gpus=[40], gpu_memory_mib=1000)  # long enough to be thinned
    node.end(sampled)
    pool.submit("plot", waits_for=[After(cluster=saving.cluster_id, until="each")])
    membership.drain_gpu(node.node, pool.admin, 1, "a loud fan")


def _schedule_and_messages(pool):
    nightly = Submission(command=["tidy"], name="nightly")
    schedule = keeping.add("0 3 * * *", "Europe/Oslo", nightly, pool.alice).schedule
    Schedule.objects.update(next_at=timezone.now())
    firing.fire_due()
    keeping.pause(schedule, pool.alice)  # so that the clock changes nothing
    address = pool.admin.addresses.create(url="admin@lab.test", label="admin@lab.test")
    addresses.set_default(pool.admin, ["fail"])
    addresses.send_test(address)
    Message.objects.update(state=Message.State.SENT, tries=1, tried_at=timezone.now())
