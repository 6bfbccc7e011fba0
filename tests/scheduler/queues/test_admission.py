import pytest
from django.contrib.auth.models import Group, User

from clustermgr.control import dags
from clustermgr.core.dags import NewDag
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Origin, Sharing
from clustermgr.core.specs import JobSpec, Transfer
from jobs.models import JobCluster
from nodes.models import Node, NodeLabel
from scheduler import registered_nodes
from scheduler.admission import Admission, may_administer
from scheduler.models import Queue, SchedulerSettings
from scheduler.policies.config import Kind, Ordering
from scheduler.queues import configuration, find
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity


def add_queue(path, **fields):
    return Queue.objects.create(path=path, parent=find(path.rpartition(".")[0]), **fields)


def change(row, **fields):
    for name, value in fields.items():
        setattr(row, name, value)
    row.save()


def admit(user, queue=None, priority=None, **needs):
    return Admission(user).admit(queue, priority, Needs(**needs))


def test_a_new_installation_has_one_queue_shared_fairly(pool):
    config = configuration()

    assert config.settings.kind is Kind.CAPACITY
    assert not config.settings.preemption.enabled
    assert [(q.path, q.ordering) for q in config.root.children] == [("root.default", Ordering.FAIR)]


def test_on_a_new_installation_all_may_submit_and_only_administrators_manage(pool):
    admitted = admit(pool.alice)

    assert (admitted.queue.path, admitted.memory_mib) == ("root.default", 512)
    assert not may_administer(pool.alice, admitted.queue)
    assert may_administer(pool.admin, admitted.queue)


def test_every_change_raises_the_revision(pool):
    changes = [
        lambda: add_queue("root.ml"),
        lambda: NodeLabel.objects.create(name="gpu"),
        lambda: NodeLabel.objects.all().delete(),
        lambda: change(SchedulerSettings.load(), kind="fair"),
        lambda: import_capacity(pool, TWO_QUEUES),
    ]
    for make in changes:
        before = SchedulerSettings.load().revision
        make()
        assert SchedulerSettings.load().revision > before


def test_a_short_name_and_a_path_mean_the_same_unless_two_queues_share_the_name(pool):
    for path in ("root.lab", "root.lab.gpu", "root.lab.cpu", "root.ops", "root.ops.cpu"):
        add_queue(path)

    assert {find(name).path for name in ("gpu", "lab.gpu", "root.lab.gpu")} == {"root.lab.gpu"}
    with pytest.raises(BadInput, match=r"root\.lab\.cpu or root\.ops\.cpu"):
        find("cpu")
    with pytest.raises(NotFound, match=r'no queue "pu".*root\.lab\.gpu'):
        find("pu")


def test_only_an_open_leaf_takes_jobs(pool):
    lab = add_queue("root.lab")
    add_queue("root.lab.a")
    add_queue("root.old", retired=True)

    with pytest.raises(Refused, match=r"only holds other queues\. Name root\.lab\.a"):
        admit(pool.alice, "lab")
    with pytest.raises(Refused, match="retired"):
        admit(pool.alice, "old")
    change(lab, stopped=True)
    with pytest.raises(Refused, match=r"root\.lab is stopped"):
        admit(pool.admin, "a")


def test_rights_come_from_the_queue_or_any_ancestor_by_user_or_group(pool):
    bob, eve = pool.user("bob"), pool.user("eve")
    bob.groups.add(Group.objects.create(name="leads"))
    change(find("root"), submit_users=[])
    add_queue("root.lab", administer_groups=["leads"])
    queue = add_queue("root.lab.a", submit_users=["alice"])

    assert [admit(user, "a").queue for user in (pool.alice, bob, pool.admin)] == [queue] * 3
    assert [may_administer(user, queue) for user in (pool.alice, bob)] == [False, True]
    with pytest.raises(Forbidden, match=r"eve may not submit .* Ask an administrator"):
        admit(eve, "a")
    with pytest.raises(Forbidden, match=r"root\.default\. Name root\.lab\.a"):
        admit(pool.alice)


def test_defaults_are_inherited(pool):
    NodeLabel.objects.create(name="ssd")
    add_queue("root.lab", default_memory_mib=2048, max_lifetime_seconds=60, default_label="ssd")
    add_queue("root.lab.a", default_priority=7)
    add_queue("root.lab.b", max_lifetime_seconds=0, labels="-")

    a, b = admit(pool.alice, "a"), admit(pool.alice, "b")

    assert (a.memory_mib, a.priority, a.lifetime_seconds, a.needs.label) == (2048, 7, 60, "ssd")
    assert (b.lifetime_seconds, b.needs.label) == (None, None)
    with pytest.raises(Refused, match='may not use the label "ssd"'):
        admit(pool.alice, "b", label="ssd")
    with pytest.raises(NotFound, match=r'no node label "sdd".*ssd'):
        admit(pool.alice, label="sdd")


def test_a_priority_above_the_highest_is_lowered_with_a_notice(pool):
    pool.add_node()
    change(SchedulerSettings.load(), max_priority=5)
    admission = Admission(pool.alice)

    assert admission.admit(None, 9, Needs()).priority == 5
    assert admission.notices == ["Priority 9 was lowered to 5, the highest allowed."]


def test_with_no_nodes_any_request_waits_and_says_so(pool):
    admission = Admission(pool.alice)
    admission.admit(None, None, Needs(cpus=1000, host="later"))

    assert admission.notices == ["No node has joined yet. The jobs wait for one."]


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"memory_mib": 2**19}, "needs 1 CPU, 512 GiB.*the largest, big, has 16 CPUs, 256 GiB"),
        ({"nodes": 3}, "needs 3 nodes at once, but the cluster has only 2"),
        ({"nodes": 2, "cpus": 8}, "on each of 2 nodes; 1 of 2 nodes is too small"),
        ({"requirements": 'OpSys == "LINUX" && Arch == "ARM"'}, 'do not meet Arch == "ARM"'),
        ({"gpus": 1}, 'Nodes with the label "gpu" could'),
        ({"gpus": 4, "label": "gpu"}, 'No node with the label "gpu".*the largest, g1'),
        ({"host": "nowhere"}, 'There is no node "nowhere"'),
        ({"host": "g1:0"}, 'g1 runs only jobs that ask for the label "gpu"'),
    ],
)
def test_what_no_node_could_ever_hold_is_refused(pool, needs, message):
    pool.add_node("small")
    pool.add_node("big", cpus=16, memory_mib=2**18)
    pool.add_node("g1", gpus=2, label="gpu")

    with pytest.raises(Refused, match=message):
        pool.submit(**needs)
    assert not JobCluster.objects.exists()


def test_a_user_whom_no_node_serves_is_sent_to_an_administrator(pool):
    pool.add_node(account="alice")

    with pytest.raises(Refused, match="users edit carol --unix ACCOUNT"):
        pool.submit(owner=User.objects.create(username="carol"))
    with pytest.raises(Refused, match="start the agents as root"):
        pool.submit(owner=pool.user("bob"))
    with pytest.raises(Refused, match="Change the request"):
        pool.submit(cpus=64)


def test_a_lost_node_and_a_lending_label_still_count(pool):
    pool.add_node("big", cpus=64).go_silent()
    pool.add_node("g1", gpus=2, label="gpu")
    change(NodeLabel.objects.get(), exclusive=False)

    assert pool.submit(cpus=64).size == pool.submit(gpus=2).size == 1


def test_the_one_matching_node_is_found_among_many(pool):
    for number in range(registered_nodes.SAMPLE_SIZE + 3):
        pool.add_node(f"n{number}")
    pool.add_node("rare", attributes={"Arch": "ARM"})

    assert pool.submit(requirements='Arch == "ARM"').size == 1


def test_a_job_larger_than_its_queue_is_refused(pool):
    pool.add_node(cpus=16)
    pool.add_node("n2", cpus=16)
    add_queue("root.half", maximum="25%")
    add_queue("root.half.a", largest_container="[memory=2Gi]")

    assert admit(pool.alice, "a", cpus=8)
    with pytest.raises(Refused, match="has a maximum of 8 CPUs, but this job needs 10 CPUs"):
        admit(pool.alice, "a", cpus=5, nodes=2)
    with pytest.raises(Refused, match="containers of up to 2 GiB, but this job needs 4 GiB"):
        admit(pool.alice, "a", memory_mib=4096)


def test_a_queue_holds_its_guarantees_part_of_the_limit_on_job_clusters(pool):
    limits = "maximum-applications = 10\nroot.default.minimum-user-limit-percent = 75"
    import_capacity(pool, TWO_QUEUES + limits)
    for _ in range(3):
        pool.submit(count=50)

    with pytest.raises(Refused, match="3 unfinished job clusters of alice, and allows 3"):
        pool.submit()
    pool.submit(owner=pool.admin)
    with pytest.raises(Refused, match="4 unfinished job clusters, and allows 4"):
        pool.submit(owner=pool.admin)
    pool.submit(queue="ml")


def test_the_database_and_the_nodes_agree_on_who_shares_a_folder(pool):
    sharings = [
        Sharing(),
        Sharing("here"),
        Sharing("a", mounts=("nfs:/home on /home",)),
        Sharing("b", paths=("/data",)),
        Sharing("c", paths=("/dat", "/home/x/y")),
    ]
    for number, sharing in enumerate(sharings):
        pool.add_node(f"n{number}", sharing=sharing)

    for folder in ("/home/x", "/data", "/data/sets/1"):
        for origin in (None, Origin("here"), Origin("there"), Origin("x", "nfs:/home on /home")):
            seeing = sum(sharing.sees(folder, origin) for sharing in sharings)
            spec = JobSpec(command=["true"], folder=folder, origin=origin)
            assert Admission(pool.alice).count_sharing(spec) == (seeing, len(sharings))


@pytest.mark.parametrize("fields", [{"label": "far"}, {"queue": "far"}, {"host": "b"}, {"gpus": 1}])
def test_a_job_is_not_tied_to_a_folder_that_only_nodes_it_cannot_use_share(pool, fields):
    pool.add_node("a", sharing=Sharing("here"))
    pool.add_node("b", gpus=1)
    pool.add_node("c", label="far")
    add_queue("root.far", default_label="far")
    place = {"folder": "/home/alice", "origin": Origin("here")}

    assert pool.submit(**place).spec.transfer is Transfer.NEVER
    assert pool.submit(**place, **fields).spec.transfer is Transfer.ALWAYS


def test_admission_takes_two_queries_however_many_nodes_and_requests(
    pool, django_assert_num_queries
):
    first = pool.add_node().node
    size = {"cpus": 4, "memory_mib": 8192, "facts_json": first.facts_json}
    Node.objects.bulk_create(Node(name=f"m{number}", **size) for number in range(100))
    alice = User.objects.select_related("unix").get(username="alice")
    admit(alice)

    with django_assert_num_queries(2):
        admission = Admission(alice)
        for memory_mib in range(1, 100):
            queue = admission.admit(None, None, Needs(memory_mib=memory_mib)).queue
        admission.check_room(queue)
    assert registered_nodes.partition_sizes()[""] == Resources(404, 16384 + 100 * 8192)


def test_a_job_that_needs_newer_agents_is_taken_with_a_warning(pool):
    pool.add_node("old", abilities=[])
    pool.add_node("tiny", cpus=1, abilities=[])
    needs = Needs(cpus=2, abilities=("literal_text",))
    admission = Admission(pool.alice)
    admission.admit(None, None, needs)
    assert admission.notices == [
        "No node that could run this job can leave $$( in a job's text as it is. It waits: "
        "ask an administrator to upgrade clustermgr on old to 1.1 or later."
    ]

    pool.add_node("new", abilities=["literal_text"])
    admission = Admission(pool.alice)
    admission.admit(None, None, needs)
    assert admission.notices == []


def test_what_no_upgrade_gives_a_pool_is_refused(pool):
    pool.add_node(pool=True, abilities=[])

    with pytest.raises(Refused, match="the only node cannot run shells"):
        Admission(pool.alice).admit(None, None, Needs(abilities=("interactive",)))


def test_a_dag_is_taken_though_no_node_would_take_an_ordinary_job(pool):
    pool.add_node(label="htcondor")
    with pytest.raises(Refused, match="kept for a label"):
        pool.submit()
    dag = NewDag(name="flow.dag", folder="/", host="head", nodes=["A"])
    assert dags.store(dag, pool.alice).created
