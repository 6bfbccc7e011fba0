"""Every administrative change is in the admin's history, whichever surface made it."""

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User

from clustermgr.accounts import tokens, users
from clustermgr.accounts.models import Token
from nodes import labels
from nodes.models import NodeLabel
from scheduler.models import Queue, SchedulerSettings
from tests.api.callers import client_of
from tests.pages.reading import words
from tests.pages.test_admin import run_action, url


def entries():
    return [
        (entry.user.username, entry.object_repr, entry.change_message)
        for entry in LogEntry.objects.order_by("pk")
    ]


def test_the_api_and_the_admin_write_the_same_record_of_a_user(pool, admin):
    group = Group.objects.create(name="vision")
    api, bob = client_of(pool.admin), pool.user("bob")
    changed = api.patch("users/alice/", {"groups": ["Vision"], "admin": True})
    assert changed.json()["groups"] == ["vision"]
    answers = {"account": "bob", "groups": group.pk, "administrator": "on"}
    admin.post(url(User, "change", bob.pk), answers)
    api.post("users/alice/disable/")
    run_action(admin, url(User, "changelist"), "disable", [bob], confirmed="yes")
    promoted = "Changed administrator: no → yes; groups: none → vision"
    assert entries() == [
        *(("admin", name, promoted) for name in ("alice", "bob")),
        *(("admin", name, "Changed active: yes → no") for name in ("alice", "bob")),
    ]
    assert promoted in words(admin.get(url(User, "history", pool.alice.pk)))
    assert promoted in words(admin.get(url(LogEntry, "changelist")))


def test_what_is_refused_or_changes_nothing_leaves_no_entry(pool):
    api = client_of(pool.admin)
    api.patch("users/alice/", {"admin": False})
    assert api.patch("users/me/", {"groups": ["new"], "admin": False}).status_code == 409
    assert (entries(), Group.objects.count()) == ([], 0)


def test_additions_deletions_and_tokens_are_recorded_without_secrets(pool, admin):
    api = client_of(pool.admin)
    api.post("users/", {"username": "carol", "groups": ["b", "a"]})
    assert users.groups_of(users.find("carol")) == ["b", "a"]
    label = labels.add("big", actor=pool.admin)
    admin.post(url(NodeLabel, "delete", label.pk), {"post": "yes"})
    admin.post(url(Token, "add"), {"user": pool.alice.pk, "name": "monitor"})
    token = tokens.live().get(name="monitor")
    api.delete(f"tokens/{token.pk}/")
    messages = [message for _, _, message in entries()]
    assert messages[:4] == [
        "Added. username: carol; administrator: no; active: yes; groups: b, a",
        "Invited, which ends their older invitations.",
        "Added. name: big; exclusive: yes",
        "Deleted. name: big; exclusive: yes",
    ]
    assert messages[4:] == [
        "Added. kind: user; user: alice; name: monitor; read only: no",
        "Changed revoked: no → yes",
    ]


def test_a_group_keeps_its_rights_under_a_new_name_and_is_not_deleted_with_them(pool, admin):
    api = client_of(pool.admin)
    api.post("queues/", {"name": "ml", "allow": ["@vision"], "default_for": ["@vision"]})
    api.patch("users/alice/", {"join_groups": ["vision"]})
    Queue.objects.filter(path="root").update(child_template={"administer_groups": ["vision"]})
    SchedulerSettings.objects.update(placement_rules=[{"group": "vision", "queue": "ml"}])
    group = Group.objects.get()
    members = {"User_groups-TOTAL_FORMS": 0, "User_groups-INITIAL_FORMS": 0}

    renamed = admin.post(url(Group, "change", group.pk), {"name": "sight", **members}, follow=True)

    assert "Queue root.ml is open to group sight." in words(renamed)
    assert pool.submit().queue.path == "root.ml"
    assert SchedulerSettings.load().placement_rules[0]["group"] == "sight"
    assert "submit groups: vision → sight" in str(entries())
    refused = admin.post(url(Group, "delete", group.pk), {"post": "yes"})
    assert '"sight" is named by queue root, queue root.ml and the placement' in words(refused)
    assert Group.objects.get().name == "sight"
