from pathlib import Path

import pytest
from django.db import transaction
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from clustermgr.control import actions
from clustermgr.core.errors import BadInput, Forbidden, Refused
from clustermgr.core.resources import Resources
from nodes import labels
from scheduler.models import Queue, SchedulerSettings
from scheduler.queue_files import export_file, import_file, read_file
from scheduler.queue_report import report
from scheduler.queues import configuration, find
from scheduler.queues.limits import largest_container_text
from scheduler.queues.tree import current_tree
from tests.pool import whole
from tests.scheduler.queues.files import TWO_QUEUES, capacity_file, import_capacity, import_fair

SAMPLES = Path(__file__).parents[4] / "shared" / "samples" / "queues"
EMR = {"default": (10, 40), "adhoc": (30, 90), "data_engineering": (30, 76)}
FIGURES = {
    "capacity-nested": {
        "": {"default": (60, 100), "apples": (20, 50), "bananas": (10, 25), "oranges": (10, 30)}
    },
    "capacity-duplicate-keys": {
        "": {"default": (10, 100), "highPriority": (70, 100), "lowPriority": (20, 100)}
    },
    "capacity-emr-labels": dict.fromkeys(("", "CORE"), EMR | {"data_science": (30, 90.25)}),
    "capacity-mixed-vector": {
        "": {"default": (12.5, 100), "test_2": (37.5, 100), "test_1_3": (37.5, 100)}
        | dict.fromkeys(("test_1_1", "test_1_2"), (6.25, 100))
    },
}
needs_samples = pytest.mark.skipif(
    not SAMPLES.exists(), reason=f"needs the queue files in {SAMPLES}"
)


def stored():
    ignored = ("id", "parent_id", "revision")
    rows = [*Queue.objects.filter(retired=False).values(), *SchedulerSettings.objects.values()]
    return [{name: row[name] for name in row if name not in ignored} for row in rows]


def assert_export_imports_to_the_same(pool):
    before, (_, exported) = stored(), export_file()
    import_capacity(pool, "root.queues = other\nroot.other.capacity = 100")
    result = import_file(exported, pool.admin)
    assert (stored(), result.not_honoured) == (before, [])


@needs_samples
@pytest.mark.parametrize("name", FIGURES)
def test_real_capacity_files_give_their_figures(pool, name):
    pool.add_node(cpus=32, memory_mib=32768)
    import_file((SAMPLES / f"{name}.xml").read_bytes(), pool.admin)

    leaves = [queue for queue in report().queues.values() if queue.is_leaf]
    for partition, figures in FIGURES[name].items():
        shares = {leaf.queue.name: leaf.shares[partition] for leaf in leaves}
        assert {
            name: (round(share.fraction * 100, 2), round(share.maximum_fraction * 100, 2))
            for name, share in shares.items()
        } == figures


@needs_samples
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.xml")), ids=lambda path: path.stem)
def test_real_files_export_in_yarns_own_keys(pool, path):
    import_file(path.read_bytes(), pool.admin)

    assert not import_file(path.read_bytes(), pool.admin).changes
    assert all(key.endswith("child_template") for key in read_file(export_file()[1]).own_keys)
    assert_export_imports_to_the_same(pool)


def test_a_fair_file_is_read_in_all_its_spellings(pool):
    result = import_fair(
        pool,
        """
        <pool name=" a "><schedulingMode>DRF</schedulingMode><weight>2.5</weight>
          <minResources>4vcores,10000.9MB</minResources>
          <maxResources>60% cpu, 40% memory</maxResources>
          <queue name="b"><maxResources>memory-mb=8192, yarn.io/gpu=1</maxResources>
            <allowPreemptionFrom>False</allowPreemptionFrom><maxAMShare>0.1</maxAMShare>
          </queue>
        </pool>
        <queue name="c"><maxResources>400 mb, 0 vcores</maxResources></queue>
        <user name="ann"><maxRunningApps>30</maxRunningApps></user>
        <defaultFairSharePreemptionTimeout>20</defaultFairSharePreemptionTimeout>
        """,
    )

    config = configuration()
    a = config.root.children[0]
    assert (a.ordering, a.weight, a.minimum) == ("drf", 2.5, Resources(4, 10000))
    assert (a.children[0].fair_share_timeout_seconds, a.children[0].preemptable) == (20, False)
    assert find("a").maximum == "[memory=40%,vcores=60%]"
    assert find("b").maximum == "[memory=8192,yarn.io/gpu=1]"
    assert (config.settings.kind, config.settings.max_running_by_user) == ("fair", {"ann": 30})
    assert [key.partition(":")[0] for key in result.not_honoured] == [
        "<maxAMShare> of queue root.a.b"
    ]
    assert "maximum of 0 CPUs" in result.warnings[0]
    assert "preemption is turned on" in result.warnings[1]


def test_each_key_that_is_not_honoured_is_listed(pool):
    result = import_capacity(
        pool,
        """
        root.queues = a
        root.a.capacity = 50
        root.a.capacity = ${whole}
        whole = 100
        root.gone.capacity = 5
        root.user-limit-factor = 2
        node-locality-delay = 40
        """,
    )

    assert result.not_honoured == [
        "root.gone.capacity: no list of queues names root.gone",
        "root.user-limit-factor: it has no effect on a parent queue",
        "node-locality-delay: there is no such setting here",
    ]
    assert "root.a.capacity is given twice" in result.warnings[0]


def test_ambaris_unset_label_capacities_are_read(pool):
    start = "root.accessible-node-labels.default"
    unset = f"{start}.capacity = -1\n{start}.maximum-capacity = -1"
    import_capacity(pool, TWO_QUEUES)

    result = import_capacity(pool, TWO_QUEUES + unset)

    assert (result.changes, result.not_honoured) == ([], [])


def test_user_weights_are_handed_down_to_the_leaves(pool):
    import_capacity(
        pool,
        TWO_QUEUES
        + """
        root.user-settings.ann.weight = 2
        root.user-settings.bob.weight = 3
        root.default.user-settings.bob.weight = 4
        root.ml.auto-queue-creation-v2.enabled = true
        """,
    )

    assert find("default").user_weights == {"ann": 2, "bob": 4}
    assert pool.submit(queue="ml.new").queue.user_weights == {"ann": 2, "bob": 3}


@pytest.mark.parametrize("key", ["disable_preemption", "intra-queue-preemption.disable_preemption"])
def test_a_queue_that_would_undo_the_protection_above_it_is_listed(key):
    draft = read_file(two_queues_and(f"root.{key}=true; root.ml.{key}=false"))

    assert [line.partition(",")[0] for line in draft.not_honoured] == [
        f"root.ml.{key}: it is true for root"
    ]
    assert not read_file(two_queues_and(f"root.{key}=false; root.ml.{key}=false")).not_honoured


def test_a_setting_written_as_an_attribute_is_listed():
    assert read_file(fair('<queue name="a" type="parent" weight="2"/>')).not_honoured == [
        "weight= of queue root.a: only name and type are attributes"
    ]


@pytest.mark.parametrize(
    ("parent", "target"),
    [("root", "root.%user"), ("root.a", "root.a.%user"), ("rooted", "root.rooted.%user")],
)
def test_the_last_placement_policy_counts_and_its_paths_start_at_root(parent, target):
    rule = f'<rule name="nestedUserQueue"><rule name="default" queue="{parent}"/></rule>'
    policy = "<queuePlacementPolicy>{}</queuePlacementPolicy>".format

    draft = read_file(fair(policy('<rule name="reject"/>') + policy(rule)))

    assert draft.settings.placement_rules == [{"queue": target, "create": True}]


def test_a_tree_with_no_declared_queue_is_exported_under_any_scheduler(pool):
    import_fair(pool, "")
    SchedulerSettings.objects.update(kind="fifo")

    assert_export_imports_to_the_same(pool)


@pytest.mark.parametrize(
    ("text", "users", "groups"),
    [
        ("ann,bob ops", ["ann", "bob"], ["ops"]),
        ("ann, bob  ops, dev", ["ann", "bob"], ["ops", "dev"]),
        (" ops", [], ["ops"]),
        ("\n      ann\n    ", ["ann"], []),
        (" ", [], []),
        ("", [], []),
        ("ann *", ["*"], []),
    ],
)
def test_acls_are_read_as_people_write_them(text, users, groups):
    inside = f'<queue name="root"><aclSubmitApps>{text}</aclSubmitApps></queue>'
    root = read_file(f"<allocations>{inside}</allocations>".encode()).queues["root"]

    assert (root.submit_users, root.submit_groups) == (users, groups)


def test_an_unset_administer_acl_gives_nobody_the_right(pool):
    import_capacity(pool, TWO_QUEUES)

    with pytest.raises(Forbidden):
        actions.remove(whole(pool.submit()), pool.user("eve"))
    with pytest.raises(Forbidden):
        import_file(capacity_file(TWO_QUEUES), pool.alice)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_a_file_saved_on_windows_gives_the_same_tree(pool, encoding):
    import_capacity(pool, TWO_QUEUES)
    declared = encoding.removesuffix("-sig")
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<!-- é -->\n'
    text += capacity_file(TWO_QUEUES).decode().replace("<value>", "<value>\n  ")

    assert not import_file(text.replace("\n", "\r\n").encode(encoding), pool.admin).changes


def fair(inside):
    return f"<allocations>{inside}</allocations>".encode()


def two_queues_and(lines):
    return capacity_file(TWO_QUEUES + lines.replace("; ", "\n"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (two_queues_and("root.ml.capacity=50"), r"root: .* 90%, not 100% \(default 40% and ml 50%"),
        (two_queues_and("root.ml.capacity=59,5"), r'root\.ml\.capacity: "59,5" is not an amount'),
        (two_queues_and("root.ml.queues=a,b"), r"root\.ml: .* add up to 0%"),
        (two_queues_and("root.ml.accessible-node-labels.x.capacity=60"), 'label "x" add up to 60%'),
        (two_queues_and("root.ml.maximum-capacity=2w"), r'root\.ml, maximum: "2w" is a weight'),
        (two_queues_and("root.ml.maximum-capacity=101"), "more than 100%"),
        (two_queues_and("root.ml.priority=99999999999"), r"root\.ml, priority"),
        (two_queues_and("root.ml.user-limit-factor=NaN"), '"NaN" is not a number'),
        (two_queues_and("root.state=STOPPED; root.ml.state=RUNNING"), "above it is STOPPED"),
        (two_queues_and("root.queues=ml,ml"), r"root\.ml is listed twice"),
        (two_queues_and("root.queues=a.b"), "is not a queue name"),
        (two_queues_and("root.ml.capacity=${a}; a=${a}${a}${a}"), "references"),
        (two_queues_and("queue-mappings=u:ann"), "is not u:USER:QUEUE"),
        (two_queues_and("root.ml.default-node-label-expression=a&&b"), "A label has letters"),
        (
            two_queues_and(
                "root.ml.capacity=[vcores=4]; root.default.capacity=1w; "
                "root.ml.queues=a; root.ml.a.capacity=[vcores=6]"
            ),
            "it has 4 CPUs, but its children are given 6 CPUs",
        ),
        (capacity_file("yarn.acl.enable = true"), r"no yarn\.scheduler\.capacity\.root\.queues"),
        (fair('<queue name="root"/><queue name="a"/>'), "root cannot have siblings"),
        (fair('<queue name="a"><maxResources>10,000 mb</maxResources></queue>'), r"root\.a, <max"),
        (fair('<queue name="a"><minResources>5%</minResources></queue>'), "is a percentage"),
        (fair('<queue name="a"><weight>-1</weight></queue>'), r"root\.a, weight"),
        (fair('<queue name="a">' * 5000 + "</queue>" * 5000), "too deep"),
        (fair("".join(f'<queue name="q{n}"/>' for n in range(5000))), "at most 5,000 queues"),
        (fair('<clustermgr name="root.user_weights">[1]</clustermgr>'), "root, user_weights"),
        (fair('<clustermgr name="root.labels">null</clustermgr>'), "root, labels"),
        (fair('<clustermgr name="root.child_template">{"id": 1}</clustermgr>'), 'no field "id"'),
        (b'<!DOCTYPE a [\n<!ENTITY b "c">]><allocations>&b;</allocations>', "Line 2: XML entit"),
        (b"<allocations>\n<queue name='a'>\n</allocations>", "not well-formed XML.*line 3"),
        (b"<html/>", "starts with <html>"),
        (b"", "The file is empty"),
        (b'{"scheduler": {"queues": []}}', "is JSON, not XML. .*fair-scheduler.xml"),
        ('\n[\n {"path": "root"}]'.encode("utf-16"), "is JSON, not XML"),
        (b"queues:\n  - name: ml\n", "The file is not XML"),
        (b"[queues]\nml = 60\n", "The file is not XML"),
        (b"PK\x03\x04", "The file is not XML"),
        (capacity_file("root.queues ="), r"names no queue, which would retire root\.default"),
        (two_queues_and("root.queues = ' , '"), "names no queue"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_a_wrong_file_is_named_and_changes_nothing(pool, data, message):
    find("default")
    before = stored()

    with pytest.raises(BadInput, match=message):
        import_file(data, pool.admin)
    assert stored() == before


@pytest.mark.parametrize(
    ("lines", "path", "largest"),
    [
        ("root.ml.maximum-allocation-mb=1024", "ml", "4 CPUs, 1 GiB, 2 GPUs"),
        ("root.ml.maximum-allocation-vcores=8", "ml", "8 CPUs, 8 GiB, 2 GPUs"),
        (
            "root.ml.maximum-allocation=yarn.io/gpu=1; root.ml.maximum-allocation-mb=1024",
            "ml",
            "4 CPUs, 1 GiB, 1 GPU",
        ),
        (
            "root.ml.auto-queue-creation-v2.enabled=true; queue-mappings=u:%user:ml.%user; "
            "root.ml.auto-queue-creation-v2.template.maximum-allocation-vcores=2; "
            "root.ml.auto-queue-creation-v2.leaf-template.maximum-allocation-mb=1024",
            "ml.alice",
            "2 CPUs, 1 GiB, 2 GPUs",
        ),
    ],
)
def test_a_limit_on_one_resource_keeps_those_on_the_others(pool, lines, path, largest):
    on_root = "root.maximum-allocation=memory-mb=8192,vcores=4,yarn.io/gpu=2; "
    import_file(two_queues_and(on_root + lines), pool.admin)
    pool.submit(queue=None if "alice" in path else path)

    assert largest_container_text(current_tree(), find(path)) == largest
    with pytest.raises(Refused, match="allows containers of up to"):
        pool.submit(queue=path, gpus=3)


def test_a_fair_queue_inherits_the_limits_that_it_leaves_out(pool):
    most = "<maxContainerAllocation>{}</maxContainerAllocation>".format
    inner = f'<queue name="b">{most("memory-mb=1024")}</queue>'
    import_fair(pool, f'<queue name="a">{most("4096 mb, 2 vcores")}{inner}</queue>')

    assert largest_container_text(current_tree(), find("b")) == "2 CPUs, 1 GiB"


def test_a_dry_run_says_what_would_change_and_changes_nothing(pool):
    import_capacity(pool, TWO_QUEUES)
    before = stored()
    text = "root.queues = default,a\nroot.default.capacity = 70\nroot.a.capacity = 30"

    result = import_capacity(pool, text, dry_run=True)

    assert [(change.action, change.subject) for change in result.changes] == [
        ("add", "queue root.a"),
        ("change", "queue root.default"),
        ("retire", "queue root.ml"),
    ]
    assert result.changes[1].details == ["capacity 40% -> 70%"]
    assert stored() == before
    assert import_capacity(pool, text).changes == result.changes


def test_a_retired_queues_jobs_still_run_and_it_can_come_back(pool):
    pool.add_node()
    import_capacity(pool, TWO_QUEUES)
    job, old_id = pool.submit_job(queue="ml"), find("ml").pk

    import_fair(pool, '<queue name="other"/>')
    pool.schedule()
    assert report().queues["root.ml"].state == "DRAINING"
    pool.finish(job)

    assert "root.ml" not in report().queues
    import_capacity(pool, TWO_QUEUES)
    assert pool.submit(queue="ml").queue.pk == old_id


def test_the_shape_around_unfinished_jobs_cannot_change(pool):
    nested = TWO_QUEUES + "root.ml.queues = a\nroot.ml.a.capacity = 100"
    import_capacity(pool, TWO_QUEUES)
    cluster = pool.submit(queue="ml", hold=True)

    with pytest.raises(Refused, match=r"root\.ml holds unfinished jobs"):
        import_capacity(pool, nested)
    actions.remove(whole(cluster), pool.alice)
    import_capacity(pool, nested)
    pool.submit(queue="a")
    with pytest.raises(Refused, match=r"while root\.ml\.a holds unfinished"):
        import_capacity(pool, TWO_QUEUES)


def test_a_label_that_a_queue_names_is_made_and_cannot_be_removed(pool):
    import_capacity(pool, TWO_QUEUES + "root.ml.accessible-node-labels = gpu")

    with pytest.raises(Refused, match=r"in use.*root\.ml"):
        labels.remove(labels.find("gpu"))
    import_capacity(pool, TWO_QUEUES)
    labels.remove(labels.find("gpu"))


people = st.lists(st.sampled_from(["ann", "b.c", "lab one", "<&>", "${x}", "a,b"]), max_size=2)
queue_fields = st.fixed_dictionaries(
    {},
    optional={
        "stopped": st.booleans(),
        "submit_users": people,
        "administer_groups": people,
        "default_memory_mib": st.integers(1, 10**6),
        "capacity": st.sampled_from(["2w", "0.125w", "[memory=1w, cpus=2w]"]),
        "maximum": st.sampled_from(["50", "100%", "[memory=4Gi,gpus=2]", "[vcores=10%]"]),
        "minimum": st.just("[vcores=3]"),
        "ordering": st.sampled_from(["fair", "drf", "priority-utilization"]),
        "weight": st.floats(0, 100),
        "user_limit_factor": st.floats(0, 100),
        "user_weights": st.just({"b.c": 0.5}),
        "labels": st.just("-"),
        "max_running": st.integers(0, 2**31 - 1),
        "preemptable": st.booleans(),
        "makes_children": st.booleans(),
        "child_template": st.just({"maximum": "25%", "default_memory_mib": 64}),
    },
)
rules = st.fixed_dictionaries(
    {"queue": st.sampled_from([None, "%specified", "a.%user", "%primary_group.%user", "default"])},
    optional={"group": st.just("ops"), "user": st.just("ann"), "create": st.booleans()},
)


@settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    kind=st.sampled_from(["capacity", "fair", "fifo", "none"]),
    fields=st.lists(queue_fields, min_size=3, max_size=3),
    placement_rules=st.lists(rules, max_size=3),
)
def test_any_tree_is_exported_as_a_file_that_imports_to_it(pool, kind, fields, placement_rules):
    with transaction.atomic():
        for path, own in zip(("root.a", "root.a.b", "root.c"), fields, strict=True):
            Queue.objects.create(path=path, parent=find(path.rpartition(".")[0]), **own)
        SchedulerSettings.objects.update(kind=kind, placement_rules=placement_rules)

        assert_export_imports_to_the_same(pool)
        transaction.set_rollback(True)
