"""Rules stated through the API: each holds as it is said to, or is refused with the cause."""

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group

from clustermgr.core.errors import Forbidden
from scheduler import caps
from scheduler.models import Queue
from scheduler.queue_files import export_file, import_file
from scheduler.queue_report import report
from scheduler.queues import current_tree, find
from tests.api.callers import client_of, error_of
from tests.pages.reading import words
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity, import_fair
from tests.scheduler.queues.test_files import stored

HOUR = 3600


class Commands:
    def __init__(self, user):
        self.api = client_of(user)

    def add(self, name, **fields):
        return self._done(self.api.post("queues/", {"name": name, **fields}))

    def edit(self, name, **fields):
        return self._done(self.api.patch(f"queues/{name}/", fields))

    def _done(self, response):
        assert response.status_code < 300, response.content
        return response.json()


@pytest.fixture
def queues(pool):
    pool.add_node(cpus=10, memory_mib=10240, gpus=10)
    return Commands(pool.admin)


def percents(partition=None):
    found = report()
    leaves = (queue for queue in found.queues.values() if queue.is_leaf)
    rows = {queue.queue.name: found.portions(queue, partition) for queue in leaves}
    return {name: row.steady_percent or row.promised_percent for name, row in rows.items()}


def test_a_labs_rules_in_a_line_each(pool, queues, client):
    added = queues.add("vision", share="60%", allow=["@vision"], default_for=["@vision"])
    edited = queues.edit(
        "root", max_per_user={"gpus": 2}, max_time_seconds=48 * HOUR, default_time_seconds=4 * HOUR
    )
    pool.alice.groups.add(Group.objects.get(name="vision"))
    bob = pool.user("bob")

    assert {
        "Queue root.vision gets 60% of the cluster when every queue is busy.",
        "Queue root.default gets 40% of the cluster when every queue is busy.",
        "Queue root.vision is open to group vision.",
        "Jobs of group vision go to root.vision unless they name another queue.",
    } <= set(added["said"])
    assert added["warnings"][0].startswith("Group vision is new, and has no members.")
    assert edited["said"][1:] == [
        "No job may run for more than 2d.",
        "A job with no --time gets 4h.",
    ]
    sweep = pool.submit(count=5, gpus=1)
    assert (sweep.queue.path, pool.submit(owner=bob).queue.path) == ("root.vision", "root.default")
    with pytest.raises(Forbidden, match="bob may not submit"):
        pool.submit(owner=bob, queue="vision")
    pool.schedule()
    rules = client_of(pool.alice).read("queues/vision/rules/")["rules"]
    assert {
        "name": "GPUs per user",
        "text": "2 GPUs in all queues together",
        "use": "2 GPUs",
        "full": True,
    } in rules
    client.force_login(pool.alice)
    page = words(client.get("/cluster/queue/vision"))
    assert "GPUs per user 2 GPUs in all queues together 2 GPUs full" in page
    queues.add("later")
    assert pool.submit(owner=bob, queue="later")


@pytest.mark.parametrize("scheduler", ["capacity", "fair"])
def test_shares_need_no_arithmetic_and_outlast_a_change_of_scheduler(queues, scheduler):
    queues.edit("settings", scheduler=scheduler)
    queues.add("vision", share="60%")
    queues.add("speech", share="30%")
    assert percents() == {"default": 10, "speech": 30, "vision": 60}

    queues.edit("vision", share="80%")
    assert percents() == {"default": 5, "speech": 15, "vision": 80}

    queues.edit("settings", scheduler={"capacity": "fair", "fair": "capacity"}[scheduler])
    assert percents() == {"default": 5, "speech": 15, "vision": 80}

    queues.edit("vision", retired=True)
    assert percents() == {"default": 25, "speech": 75}


def test_a_new_queue_beside_percentages_gets_an_equal_part(pool, queues):
    import_capacity(pool, TWO_QUEUES)

    queues.add("new")

    assert percents() == {"default": 26.67, "ml": 40, "new": 33.33}


def test_a_fair_files_weights_become_capacities(pool, queues):
    minimum = "<minResources>1024 mb, 1 vcores</minResources>"
    import_fair(pool, f'<queue name="a"><weight>3</weight>{minimum}</queue><queue name="b"/>')

    warnings = queues.edit("settings", scheduler="capacity")["warnings"]

    assert percents() == {"a": 75, "b": 25}
    assert "The Capacity Scheduler does not read the minimum set on root.a." in warnings


def test_a_share_covers_labelled_nodes_even_those_that_come_later(pool, queues):
    queues.add("vision", share="60%")
    pool.add_node("g", gpus=10, label="gpu")

    assert percents("gpu") == {"default": 40, "vision": 60}


def test_preemption_that_is_turned_on_under_the_fair_scheduler_has_a_time_out(queues):
    said = queues.edit("settings", scheduler="fair", preemption=True)["said"]

    assert find("root").fair_share_timeout_seconds == 60
    assert said[1].startswith("Preemption is on")
    assert said[2] == "A queue preempts others after 1m below 50% of its fair share."


def test_losing_the_default_queue_is_warned_of(queues):
    queues.add("ml")

    (warning,) = queues.edit("default", retired=True)["warnings"]

    assert warning.startswith("Jobs that name no queue will be refused")


def test_allowing_only_some_on_root_closes_what_is_below(pool, queues):
    queues.add("vision", allow=["alice"])
    queues.edit("root", allow=["admin"])

    assert pool.submit(queue="vision")
    with pytest.raises(Forbidden):
        pool.submit(queue="default")


@pytest.mark.parametrize(
    ("name", "fields", "field", "message"),
    [
        ("root", {"maximum": "50%"}, "maximum", "ignores a maximum on root"),
        ("root", {"share": "50%"}, "share", "is the whole cluster"),
        ("root", {"default_for": ["alice"]}, "default_for", "only holds other queues"),
        ("ml", {"share": "60"}, "share", "not a share from 0% to 100%"),
        ("ml", {"share": "160%"}, "share", "not a share from 0% to 100%"),
        ("ml", {"share": "60%", "maximum": "10%"}, "maximum", "is above its maximum (10%)"),
        ("ml", {"maximum": "memory=64"}, "maximum", "needs a unit"),
        ("ml", {"allow": ["bob alice"]}, "allow", 'no user "bob alice"'),
        ("ml", {"allow": ["alcie"]}, "allow", 'Did you mean "alice"?'),
        ("ml", {"allow": ["@a b"]}, "allow", "is not a group"),
        ("ml", {"allow": ["admin"], "default_for": ["alice"]}, "default_for", "may not submit"),
        ("ml", {"max_per_user": {"gpus": 4}}, "max_per_user", "2 GPUs that root allows"),
        ("ml", {"max_per_user": {"memory_mib": 100}}, "max_per_user", "would be refused"),
        ("ml", {"default_time_seconds": 9 * HOUR}, "default_time_seconds", "above the 8h"),
        ("ml", {"max_time_seconds": 9 * HOUR}, "max_time_seconds", "above the 8h"),
        ("ml", {"idle_gpu_time_seconds": 60}, "idle_gpu_time_seconds", "less than 2m"),
        ("settings", {"scheduler": "fifo", "preemption": True}, "preemption", "never preempts"),
        ("settings", {"limits": {"mat lab": 1}}, "limits", "A name has small letters"),
    ],
)
def test_a_rule_that_would_not_hold_is_refused(queues, name, fields, field, message):
    queues.add("ml")
    queues.edit("root", max_per_user={"gpus": 2}, max_time_seconds=8 * HOUR)
    before = stored()

    response = queues.api.patch(f"queues/{name}/", fields)

    assert error_of(response) == (400, "bad_input", field)
    assert message in response.json()["error"]["message"]
    assert stored() == before


def test_a_share_is_refused_where_it_would_do_nothing(queues):
    assert (
        b"is the only one below root"
        in queues.api.patch("queues/default/", {"share": "5%"}).content
    )
    assert b"leave no queue" in queues.api.patch("queues/default/", {"retired": True}).content
    queues.edit("settings", scheduler="fifo")
    assert b"would do nothing" in queues.api.post("queues/", {"name": "a", "share": "5%"}).content


def test_a_change_says_what_it_means_for_others_and_for_earlier_jobs(pool, queues):
    queues.add("long", max_time_seconds=48 * HOUR)
    pool.submit(queue="long")

    changed = queues.edit("root", max_time_seconds=HOUR)

    assert "The jobs of 1 earlier job cluster keep their time limits." in changed["said"]
    assert "root.long: its longest run time, 2d, is above the 1h" in changed["warnings"][0]
    assert queues.edit("root", max_time_seconds=HOUR)["said"][-1].startswith("The jobs of 1")
    assert "earlier job" not in str(queues.edit("root", idle_gpu_time_seconds=HOUR)["said"])
    assert queues.edit("long", stopped=True)["said"] == [
        "Queue root.long takes no new jobs. Those that it has run on."
    ]
    assert queues.edit("long", stopped=False)["said"] == ["Queue root.long takes jobs again."]


def test_a_dry_run_says_the_same_and_leaves_no_trace(queues):
    body = {"name": "vision", "share": "60%", "allow": ["@vision"]}
    find("root")
    before = stored(), LogEntry.objects.count()

    dry = queues.api.post("queues/?dry_run=true", body).json()

    assert (stored(), LogEntry.objects.count(), Group.objects.count()) == (*before, 0)
    assert queues.api.post("queues/", body).json() == dry | {"applied": True} != dry


def test_changes_are_on_record_with_before_and_after(pool, queues):
    queues.edit("root", max_time_seconds=HOUR)
    queues.edit("settings", preemption=True)
    import_capacity(pool, TWO_QUEUES)

    entries = LogEntry.objects.filter(user=pool.admin).order_by("pk")
    history = [(entry.object_repr, entry.change_message) for entry in entries]
    assert history[0] == ("root", "Changed max time seconds: none → 3600")
    assert history[1][1] == "Changed preemption: no → yes"
    assert any(name == "root.ml" and text.startswith("Added.") for name, text in history)


def test_users_see_their_own_exception_and_the_shared_limits(pool, queues):
    queues.edit("root", max_per_user={"gpus": 2, "waiting": 9})
    queues.edit("settings", limits={"Matlab": 4, "other": 1})
    queues.edit("settings", limits={"other": None})
    caps.set_exception(pool.alice, pool.admin, {"gpus": 8})
    pool.submit(count=3, uses={"matlab": 2})
    pool.schedule()

    rules = {r["name"]: r for r in queues.api.read("queues/default/rules/", user="alice")["rules"]}

    assert rules["GPUs per user"]["text"].endswith("as an exception for alice")
    assert (rules["Waiting jobs per user"]["use"], rules["Limit matlab"]["use"]) == (
        "1 waiting job",
        "4",
    )
    assert queues.api.read("queues/settings/")["limits"] == {"matlab": 4}
    assert client_of(pool.alice).get("queues/default/rules/?user=admin").status_code == 403


@pytest.mark.parametrize("scheduler", ["capacity", "fair", "fifo"])
def test_an_export_keeps_the_rules_and_a_plain_file_says_which_it_drops(pool, queues, scheduler):
    queues.add("vision", share="60%", allow=["@vision"], default_for=["@vision"])
    queues.edit("root", max_per_user={"gpus": 2}, max_time_seconds=HOUR, idle_gpu_time_seconds=HOUR)
    queues.edit("settings", scheduler=scheduler, limits={"matlab": 4}, keep_per_gpu={"cpus": 2})
    before, (_, exported) = stored(), export_file()

    warnings = " ".join(import_capacity(pool, TWO_QUEUES).warnings)

    for dropped in (
        *("caps per user of root", "default groups of root.vision", "limit on matlab"),
        *("rule on idle GPUs of root", "room kept for free GPUs"),
    ):
        assert f"The file drops the {dropped}" in warnings
    assert "in order of arrival" in warnings
    assert "one user stops at the queue's guarantee" in warnings
    assert not Queue.objects.get(path="root").max_per_user
    import_file(exported, pool.admin)
    assert stored() == before


def test_a_file_with_rules_that_do_not_hold_still_imports_with_warnings(pool):
    lines = "root.ml.maximum-capacity = 10\nroot.ml.acl_submit_applications = ' visoin'"

    warnings = " ".join(import_capacity(pool, TWO_QUEUES + lines).warnings)

    assert 'there is no group "visoin"' in warnings
    assert "everyone may submit to it, whoever it names, because root grants *" in warnings
    assert "its share (60%) is above its maximum (10%)" in warnings


def test_the_rule_on_idle_gpus_is_inherited_and_a_queue_may_only_warn(queues):
    queues.add("ml")
    assert (
        b"no idle GPU time" in queues.api.patch("queues/ml/", {"idle_gpu_action": "warn"}).content
    )

    said = queues.edit("root", idle_gpu_time_seconds=2 * HOUR)["said"]
    queues.edit("ml", idle_gpu_action="warn")

    assert said[0].endswith("its owner is told after 1h, and it is stopped after 2h.")
    rules = [current_tree().idle_gpu_rule(find(name)) for name in ("default", "ml")]
    assert rules == [(2 * HOUR, False), (2 * HOUR, True)]


def test_room_kept_for_gpus_is_merged_and_taken_away(queues):
    queues.edit("settings", keep_per_gpu={"cpus": 2})

    said = queues.edit("settings", keep_per_gpu={"memory_mib": 8192})["said"]

    assert said[0].startswith("Each free GPU keeps 2 CPUs and 8 GiB")
    assert queues.edit("settings", keep_per_gpu=None)["said"] == [
        "There is no longer room kept for free GPUs."
    ]
