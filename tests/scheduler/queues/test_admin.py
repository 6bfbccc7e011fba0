import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.urls import reverse

from clustermgr.core.errors import Forbidden
from nodes.models import NodeLabel
from scheduler.models import CapException, Queue, SchedulerSettings
from scheduler.queues import configuration, find
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity


@pytest.fixture
def save(pool, client):
    """Open an admin page, change some of its inputs, save, and return what it complains of."""
    client.force_login(pool.admin)

    def save(url, changes):
        context = client.get(url, follow=True).context
        forms = [context["adminform"].form]
        for inline in context["inline_admin_formsets"]:
            forms += [inline.formset.management_form, *inline.formset.forms]
        inputs = {field.html_name: field.value() for form in forms for field in form}
        data = {k: v for k, v in (inputs | changes).items() if v is not None and v is not False}
        response = client.post(context["request"].path, data)
        if response.status_code == 302:
            return ""
        save.form = response.context["adminform"].form
        save.children = [each.formset.errors for each in response.context["inline_admin_formsets"]]
        return str(response.context["errors"])

    return save


def page_of(name):
    return reverse("admin:scheduler_queue_change", args=[find(name).pk])


ADD = "/admin/scheduler/queue/add/"
TOO_MUCH_MEMORY = ("default_memory_mib", "the largest container is 100 MiB")
SETTINGS = "/admin/scheduler/schedulersettings/"


def test_on_a_new_installation_a_name_is_enough_to_add_a_queue(pool, save):
    assert not save(ADD, {"name": "ml"})

    assert pool.submit(queue="ml").queue.path == "root.ml"
    assert "already a queue root.ml" in save(ADD, {"name": "ml"})


def test_percentages_change_together_on_the_parents_page(pool, save):
    import_capacity(pool, TWO_QUEUES)
    assert "add up to 90%" in save(page_of("ml"), {"capacity": "50%"})

    changes = {"children-1-capacity": "50", "children-TOTAL_FORMS": 3}
    new = {"name": "ops", "capacity": "10%", "weight": 1, "label_capacities": ""}
    assert not save(page_of("root"), changes | {f"children-2-{k}": v for k, v in new.items()})

    assert [queue.capacity for queue in find("root").children.all()] == ["40%", "50", "10%"]


def test_a_childs_error_stands_beside_its_field_on_the_parents_page(pool, save):
    import_capacity(pool, TWO_QUEUES)

    for field, typed, message in (
        ("capacity", "50%", "add up to 90%"),
        ("maximum", "10%", "is above its maximum"),
        ("maximum", "lots", "is not an amount"),
    ):
        assert save(page_of("root"), {f"children-1-{field}": typed})
        [(untouched, errors)] = save.children
        assert (untouched, message in errors[field][0]) == ({}, True)


def test_a_parent_of_very_many_queues_can_still_be_saved(save):
    root = find("root")
    Queue.objects.bulk_create(Queue(path=f"root.q{number}", parent=root) for number in range(150))

    assert not save(page_of("root"), {"default_memory_mib": 64})
    assert find("root").default_memory_mib == 64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "a.b"}, "is not a queue name"),
        ({"maximum": "lots"}, "is not an amount"),
        ({"user_weights": "[1]"}, "user_weights"),
        ({"labels": "gpu"}, "there is no node label"),
        ({"default_lifetime_seconds": 9, "max_lifetime_seconds": 5}, "above its maximum"),
    ],
)
def test_a_wrong_queue_is_not_saved(save, changes, message):
    assert message in save(ADD, {"name": "ml"} | changes)
    assert Queue.objects.count() == 2


def test_a_queue_with_jobs_cannot_become_a_parent_and_root_stays(pool, save):
    pool.submit()

    assert "holds unfinished jobs" in save(ADD, {"name": "a", "parent": find("default").pk})
    assert "root cannot be retired" in save(page_of("root"), {"retired": True})


def test_naming_a_label_protects_it(save):
    label = NodeLabel.objects.create(name="gpu")

    assert not save(page_of("default"), {"label_capacities": '{"gpu": "100%"}'})
    assert label.uses.get().queue == find("default")


def test_the_scheduler_can_be_changed_and_keeps_the_shares(pool, save):
    import_capacity(pool, TWO_QUEUES)

    assert not save(SETTINGS, {"kind": "fair", "preemption": True, "shared_limits": "matlab=4"})

    settings = configuration().settings
    assert (settings.preemption.enabled, settings.shared_limits) == (True, {"matlab": 4})
    assert (find("default").weight, find("ml").weight) == (0.8, 1.2)
    assert "placement rules are wrong" in save(SETTINGS, {"placement_rules": '[{"to": "a"}]'})
    assert SchedulerSettings.load().kind == "fair"


@pytest.mark.parametrize(
    ("kind", "name", "shown", "hidden"),
    [
        ("capacity", "default", {"capacity", "maximum", "user_limit_factor"}, {"weight"}),
        ("capacity", "root", {"max_per_user"}, {"capacity", "maximum", "user_limit_factor"}),
        ("fair", "default", {"weight", "minimum"}, {"capacity", "user_limit_factor"}),
        ("fifo", "default", {"max_time_seconds"}, {"capacity", "weight", "maximum", "ordering"}),
    ],
)
def test_only_the_fields_that_the_scheduler_reads_are_shown(
    save, client, kind, name, shown, hidden
):
    assert not save(SETTINGS, {"kind": kind})

    fields = client.get(page_of(name)).context["adminform"].form.fields.keys()

    assert (fields & shown, fields & hidden) == (shown, set())


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"submit_groups": ["visoin"]}, "submit_groups", 'There is no group "visoin".'),
        ({"submit_users": ["bob alice"]}, "submit_users", 'There is no user "bob alice".'),
        ({"maximum": "10%"}, "maximum", "is above its maximum"),
        ({"largest_container": "[memory=100]"}, "largest_container", "would be refused"),
        ({"default_memory_mib": 200, "largest_container": "[memory=100]"}, *TOO_MUCH_MEMORY),
        ({"max_per_user": "gpus=two"}, "max_per_user", "not a name and a whole number"),
        ({"max_per_user": "disks=2"}, "max_per_user", "is not one of gpus, cpus"),
        ({"max_time_seconds": "48"}, "max_time_seconds", "is not a duration"),
        ({"capacity": "1w"}, "capacity", "a weight gets nothing"),
    ],
)
def test_an_error_stands_beside_its_field(pool, save, changes, field, message):
    import_capacity(pool, "root.queues = a, b\nroot.a.capacity = 100")
    name = "b" if "capacity" in changes else "a"

    assert save(page_of(name), changes)

    assert message in save.form.errors[field][0]


def test_rules_are_typed_as_on_the_command_line_hold_and_are_recorded_once(pool, save):
    import_capacity(pool, TWO_QUEUES)
    rules = {"max_per_user": "gpus=2, memory=64G", "max_time_seconds": "48h"}

    assert not save(ADD, {"name": "own", "submit_users": ["alice"]} | rules)
    assert not save(page_of("own"), {})

    queue = find("own")
    assert (queue.max_per_user, queue.max_time_seconds) == (
        {"gpus": 2, "memory_mib": 65536},
        172800,
    )
    assert queue.capacity == "33.333333%"
    assert LogEntry.objects.filter(object_repr="root.own").count() == 1
    assert pool.submit(owner=pool.user("bob"), queue="ml")
    with pytest.raises(Forbidden):
        pool.submit(owner=pool.user("bob"), queue="own")


def test_a_users_exception_is_added_and_deleted(pool, save, client):
    assert not save("/admin/scheduler/capexception/add/", {"user": pool.alice.pk, "caps": "gpus=8"})
    assert configuration().settings.exemptions["alice"].caps == {"gpus": 8}

    url = reverse("admin:scheduler_capexception_delete", args=[CapException.objects.get().pk])
    client.post(url, {"post": "yes"})

    assert not configuration().settings.exemptions


def test_django_permissions_do_not_open_the_queues_or_their_settings(pool, client):
    staff = pool.user("staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    client.force_login(staff)

    for url in ("/admin/scheduler/queue/", page_of("default"), SETTINGS):
        assert client.get(url, follow=True).status_code == 403, url
