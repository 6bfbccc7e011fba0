import re
from datetime import timedelta

from django.apps import apps
from django.contrib.admin import site
from django.contrib.auth.models import Group, Permission, User
from django.urls import reverse
from django.utils import timezone

from clustermgr.accounts import admin_base as shared
from clustermgr.accounts import tokens, users
from clustermgr.accounts.models import Token
from clustermgr.core.resources import Resources
from jobs.models import Application
from nodes.models import Node, NodeLabel
from scheduler.sampling import sample_queues
from tests.pages.reading import words

OURS = [
    model
    for label in ("accounts", "nodes", "jobs", "scheduler")
    for model in apps.get_app_config(label).get_models()
]


def url(model, view, *arguments):
    return reverse(f"admin:{model._meta.label_lower.replace('.', '_')}_{view}", args=arguments)


def run_action(client, path, name, rows, **answers):
    data = {"action": name, "_selected_action": [row.pk for row in rows], **answers}
    return client.post(path, data, follow=True)


def test_every_model_has_a_list_a_search_and_a_page(admin, work):
    sample_queues()
    for model in [*OURS, User, Group]:
        assert site.is_registered(model), model
        for text in ("", "no such thing", work.running.job_id):
            assert admin.get(url(model, "changelist"), {"q": text}, follow=True).status_code == 200
        if row := model.objects.first():
            assert admin.get(url(model, "change", row.pk)).status_code == 200


def test_the_links_between_lists_lead_somewhere(admin, work):
    for model in [*OURS, User]:
        table = admin.get(url(model, "changelist"), follow=True).text.partition("<tbody>")[2]
        row = table.rpartition('id="result_list"')[2].partition("<tbody>")[2].partition("</tr>")[0]
        for link in re.findall(r'href="([^"]+)"', row):
            assert admin.get(link).status_code == 200, link


def test_history_cannot_be_changed_or_deleted(admin, work):
    for model in apps.get_app_config("jobs").get_models():
        assert admin.get(url(model, "add")).status_code == 403
        if row := model.objects.first():
            assert admin.post(url(model, "change", row.pk), {}).status_code == 403
            assert admin.post(url(model, "delete", row.pk), {"post": "yes"}).status_code == 403


def test_django_permissions_open_nothing(pool, as_user, work):
    staff = pool.user("staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    client = as_user(staff)
    for model in (User, Token, Node, *apps.get_app_config("jobs").get_models()):
        assert client.get(url(model, "changelist")).status_code == 403, model


def test_jobs_are_found_by_id_and_changed_through_the_confirmation(admin, work):
    path = url(Application, "changelist")
    found = admin.get(path, {"q": work.application_id}).context["cl"].result_list
    assert list(found) == [work.running]
    asked = run_action(admin, path, "hold", [work.waiting])
    assert "Held 1 job." in admin.post(asked.redirect_chain[-1][0], follow=True).text
    work.waiting.refresh_from_db()
    assert work.waiting.status == "HELD"


def test_a_long_list_is_not_counted_and_cannot_be_acted_on_whole(admin, work, monkeypatch):
    monkeypatch.setattr(shared, "LISTED_ROWS", 2)
    path = url(Application, "changelist")
    page = admin.get(path).text
    assert "Only the first 2 are counted" in page
    assert admin.get(path + re.search(r'href="(\?id__lt=\d+)"', page)[1]).status_code == 200
    refused = run_action(admin, path, "remove", [work.waiting], select_across=1)
    assert "More than 2 rows match" in refused.text


def test_a_node_is_labelled_resized_and_drained_through_the_logic(admin, work):
    node, label = work.agent.node, NodeLabel.objects.create(name="big")
    answers = {"label": label.pk, "cpus": 2, "memory_mib": 4096, "gpus": 0}
    admin.post(url(node, "change", node.pk), answers)
    node = work.agent.node
    assert (node.label, node.capacity, node.booked_cpus) == (label, Resources(2, 4096), 1)
    admin.post(url(node, "change", node.pk), answers)  # with "resized" unticked
    assert work.agent.node.capacity == Resources(1, 16384, 1)

    path = url(node, "changelist")
    assert "Drain 1 node?" in run_action(admin, path, "drain", [node]).text
    assert work.agent.node.state == "RUNNING"
    run_action(admin, path, "drain", [node], confirmed="yes", reason="new fan")
    assert work.agent.node.drain_reason == "new fan"
    assert "still runs jobs" in run_action(admin, path, "remove", [node], confirmed="yes").text


def test_a_new_user_gets_an_invitation_and_a_refused_one_leaves_nothing(admin, client):
    group = Group.objects.create(name="ml")
    refused = admin.post(url(User, "add"), {"username": "eve", "account": "root"}, follow=True)
    assert "may not run as root" in refused.text
    assert not User.objects.filter(username="eve").exists()
    added = admin.post(url(User, "add"), {"username": "eve", "account": "eve", "groups": group.pk})
    eve = User.objects.get(username="eve")
    assert (eve.unix.account, eve.groups.get(), eve.has_usable_password()) == ("eve", group, False)
    assert "Welcome, eve" in client.get(re.search(r"<code>(\S+)</code>", added.text)[1]).text


def test_the_last_administrator_stays_one(pool, admin):
    demoted = admin.post(url(User, "change", pool.admin.pk), {"account": "admin"}, follow=True)
    disabled = run_action(admin, url(User, "changelist"), "disable", [pool.admin], confirmed="yes")
    assert "the only administrator" in demoted.text
    assert "the only administrator" in disabled.text


def test_a_token_is_issued_shown_once_and_revoked(pool, admin):
    answers = {"user": pool.alice.pk, "name": "monitor", "read_only": "on"}
    secret = re.search(
        r"<code>(\S+)</code>", admin.post("/admin/accounts/token/add/", answers).text
    )[1]
    token = tokens.find(secret)
    assert (token.user, token.name, token.read_only) == (pool.alice, "monitor", True)
    run_action(admin, url(token, "changelist"), "revoke", [token], confirmed="yes")
    assert tokens.find(secret) is None


def test_a_refused_form_keeps_what_was_typed(admin):
    typed = {"username": "eve", "account": "e1", "email": "eve@example.org"}
    for wrong, complaint in [
        ({"account": "alice"}, "belongs to another user"),
        ({"username": "Alice"}, 'There is already a user "alice".'),
        ({"username": "me"}, "Choose another name"),
    ]:
        refused = admin.post(url(User, "add"), typed | wrong)
        assert complaint in words(refused)
        assert all(f'value="{value}"' in refused.text for value in (typed | wrong).values())
    assert User.objects.count() == 2
    Group.objects.create(name="ml")
    assert 'already a group "ml"' in words(admin.post(url(Group, "add"), {"name": "ML"}))


def test_an_invitation_has_its_line_its_expiry_and_its_warnings(admin):
    gone, eve = users.add("gone"), users.add("eve")
    users.disable(gone)
    shown = run_action(admin, url(User, "changelist"), "invite", [eve, gone])
    expiry = eve.tokens.first().expires_at
    for expected in [
        f"expires on {expiry:%a %-d %b %Y, %H:%M:%S} UTC",
        "clustermgr login cm1_",
        "eve has no Unix account",
        "Only this machine can reach http://127.0.0.1",
        "gone is disabled, and got no invitation",
    ]:
        assert expected in words(shown)
    assert shown.text.count("data-copy") == 2


def test_no_token_is_issued_dead_or_twice(pool, admin):
    gone = users.add("gone")
    users.disable(gone)
    good = {"user": pool.alice.pk, "name": "monitor"}
    admin.post(url(Token, "add"), good)
    for answers, complaint in [
        (good, 'already has a token named "monitor"'),
        (good | {"user": gone.pk}, "gone is disabled"),
        (good | {"expires_at_0": "2020-01-01", "expires_at_1": "00:00"}, "That is past"),
    ]:
        assert complaint in words(admin.post(url(Token, "add"), answers))
    assert Token.objects.count() == 1


def test_a_dead_token_says_so_and_cannot_be_revived(pool, admin):
    revoked, expired = (tokens.issue(user=pool.alice) for _ in range(2))
    tokens.revoke(revoked.token)
    Token.objects.filter(pk=expired.token.pk).update(expires_at=timezone.now() - timedelta(days=1))
    for (token, secret), status in [(revoked, "Revoked"), (expired, "Expired")]:
        assert f'field-status">{status}<' in admin.get(url(Token, "changelist")).text
        assert f"Status: {status}" in words(admin.get(url(Token, "change", token.pk)))
        admin.post(url(Token, "change", token.pk), {"expires_at_0": "", "expires_at_1": ""})
        assert tokens.find(secret) is None


def test_deleting_a_label_names_what_has_it_and_what_waits_for_it(pool, admin):
    node = pool.add_node("n1", label="big").node
    label, cluster = node.label, pool.submit(label="big", count=3, hold=True)
    one, many = url(label, "delete", label.pk), url(label, "changelist")
    for refused in (
        admin.post(one, {"post": "yes"}),
        run_action(admin, many, "delete_selected", [label], post="yes"),
    ):
        assert 'The label "big" is in use. The node n1 has it.' in words(refused)
        assert "permission" not in words(refused)

    Node.objects.update(label=None)
    for asked in (admin.get(one), run_action(admin, many, "delete_selected", [label])):
        assert f"needed by 3 waiting jobs, in job cluster {cluster.pk}." in words(asked)
    admin.post(one, {"post": "yes"})
    assert not NodeLabel.objects.exists()
