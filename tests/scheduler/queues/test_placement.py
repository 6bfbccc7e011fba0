import json

import pytest
from django.contrib.auth.models import Group

from clustermgr.control import actions
from clustermgr.core.errors import Forbidden, NotFound, Refused
from scheduler.models import Queue
from scheduler.queues import find
from tests.pool import whole
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity, import_fair

DYNAMIC = """
    root.queues = default, users
    root.default.capacity = 1w
    root.users.capacity = 3w
    root.users.auto-queue-creation-v2.enabled = true
    root.users.auto-queue-creation-v2.max-queues = 2
    root.users.auto-queue-creation-v2.leaf-template.maximum-capacity = 50
"""


def placed(pool, user="alice", groups=(), **fields):
    owner = pool.user(user)
    for name in groups:
        owner.groups.add(Group.objects.get_or_create(name=name)[0])
    return pool.submit(owner=owner, **fields).queue.path


def test_mappings_place_jobs_that_name_no_queue(pool):
    import_capacity(pool, TWO_QUEUES + "queue-mappings = u:bob:default, g:vision:ml, u:eve:gone")

    assert placed(pool, "ann", ["staff", "vision"]) == "root.ml"
    assert placed(pool, "ann", queue="default") == "root.default"
    assert placed(pool, "bob", ["vision"]) == "root.default"
    assert placed(pool, "eve") == placed(pool, "alice") == "root.default"
    with pytest.raises(NotFound, match='no queue "mll"'):
        placed(pool, "ann", queue="mll")


def test_overriding_mappings_win_but_do_not_undo_a_move(pool):
    mapping = "queue-mappings = u:alice:ml\nqueue-mappings-override.enable = true"
    import_capacity(pool, TWO_QUEUES + mapping)
    cluster = pool.submit(queue="default")
    assert cluster.queue.path == "root.ml"

    actions.edit(whole(cluster), pool.alice, actions.Edit(queue="default"))

    assert cluster.jobs.get().group.queue.path == "root.default"


def test_json_rules_match_by_name_and_group(pool):
    rules = [
        {"type": "application", "matches": "nightly", "policy": "reject"},
        {"type": "user", "matches": "*", "policy": "secondaryGroup", "create": False},
        {"type": "user", "matches": "*", "policy": "primaryGroupUser", "parentQueue": "users"},
    ]
    stated = f"mapping-rule-format = json\nmapping-rule-json = {json.dumps({'rules': rules})}"
    import_capacity(pool, DYNAMIC + stated)

    assert placed(pool, "a.b", ["lab one"]) == "root.users.lab_one.a_dot_b"
    assert placed(pool, "bob", ["staff", "other", "default"]) == "root.default"
    with pytest.raises(Refused, match="Placement rule 2 refuses"):
        placed(pool, name="nightly")


def test_a_queue_is_made_from_its_parents_template_and_idle_ones_give_way(pool):
    import_capacity(pool, DYNAMIC)
    first = pool.submit(queue="users.a")
    pool.submit(queue="root.users.b")
    assert (find("a").on_demand, find("a").maximum, find("a").capacity) == (True, "50%", "1w")

    with pytest.raises(Refused, match="has 2 queues made on demand"):
        pool.submit(queue="users.c")
    actions.remove(whole(first), pool.alice)
    pool.submit(queue="users.c")

    assert [find(name).retired for name in "abc"] == [True, False, False]
    with pytest.raises(NotFound):
        pool.submit(queue="elsewhere")


def test_a_refused_job_leaves_no_queue_behind(pool):
    pool.add_node(cpus=2)
    import_fair(pool, '<queue name="root"><aclSubmitApps>alice</aclSubmitApps></queue>')

    with pytest.raises(Refused, match="too small"):
        pool.submit(cpus=3)
    with pytest.raises(Forbidden):
        placed(pool, "eve")

    assert not Queue.objects.filter(on_demand=True).exists()


def test_by_default_the_fair_scheduler_gives_each_user_a_queue_that_outlives_imports(pool):
    inside = '<queue name="ml"/><queueMaxAppsDefault>%d</queueMaxAppsDefault>'
    import_fair(pool, inside % 3)

    assert (placed(pool), placed(pool, queue="new")) == ("root.alice", "root.new")
    assert not import_fair(pool, inside % 3).changes
    import_fair(pool, inside % 4)
    assert (find("alice").max_running, find("alice").retired) == (4, False)
    assert placed(pool, queue="not a name") == "root.alice"


def test_fair_rules_are_tried_in_order(pool):
    import_fair(
        pool,
        """
        <queue name="vision" type="parent"><maxChildResources>50%</maxChildResources></queue>
        <queue name="ops"/>
        <queuePlacementPolicy>
          <rule name="specified" create="false"/>
          <rule name="nestedUserQueue"><rule name="primaryGroup" create="false"/></rule>
          <rule name="secondaryGroupExistingQueue"/>
          <rule name="reject"/>
        </queuePlacementPolicy>
        """,
    )

    assert placed(pool, "ann", ["vision"]) == "root.vision.ann"
    assert find("ann").maximum == "50%"
    assert placed(pool, "bob", ["staff", "ops"]) == placed(pool, queue="ops") == "root.ops"
    with pytest.raises(
        Refused, match=r"rule 4 refuses jobs of alice that name no queue.*root\.ops"
    ):
        placed(pool)
    with pytest.raises(NotFound, match='no queue "opps"'):
        placed(pool, queue="opps")
