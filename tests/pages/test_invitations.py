"""Whoever holds a one-time link can take the account, so none may outlive its purpose."""

from datetime import timedelta
from importlib import import_module
from unittest.mock import patch

import pytest
from django.apps import apps
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from clustermgr.accounts import bootstrap, throttle, tokens, users
from clustermgr.accounts.models import Token
from clustermgr.core import join
from tests.api.callers import client_of, client_with
from tests.pages.test_accounts import NEW, PASSWORD, log_in


@pytest.fixture
def grace(db):
    return users.add("grace")


def secrets_of(invitation):
    return [invitation.link.split("/")[-2], join.decode(invitation.code).secret]


def logged_in(user):
    client = Client()
    client.force_login(user)
    return client


def change_password_as_the_servers_account(user):
    with patch("getpass.getpass", return_value=PASSWORD):
        call_command("changepassword", user.username)


def untick_active_and_tick_it_again(user):
    for user.is_active in (False, True):
        user.save()


NEW_PASSWORDS = {
    "page": lambda user: logged_in(user).post("/account/password/", NEW),
    "api": lambda user: client_of(user).post("users/me/password/", {"new_password": PASSWORD}),
    "command": change_password_as_the_servers_account,
    "invitation": lambda user: Client().post(users.invite(user).link, NEW),
}
OTHER_ENDS = {
    "newer invitation": users.invite,
    "newer link from up": bootstrap.login_path,
    "disabled": lambda user: (users.disable(user), users.enable(user)),
    "unticked": untick_active_and_tick_it_again,
}


@pytest.mark.parametrize("end", NEW_PASSWORDS | OTHER_ENDS)
@pytest.mark.parametrize(
    "make",
    [
        lambda user: secrets_of(users.invite(user)),
        lambda user: [bootstrap.login_path(user).split("/")[-2]],
    ],
    ids=["invitation", "link from up"],
)
def test_what_ends_a_link(grace, make, end):
    secrets = make(grace)
    assert all(map(tokens.find, secrets))
    (NEW_PASSWORDS | OTHER_ENDS)[end](grace)
    for secret in secrets:
        assert Client().post(users.link_path(secret), NEW).status_code == 404
        assert client_with(secret).post("login/").status_code == 401


def test_other_users_and_other_changes_end_none(grace):
    secrets = secrets_of(users.invite(grace))
    users.invite(users.add("ada"))
    grace.email = "grace@example.org"
    grace.save()
    logged_in(grace)
    assert all(map(tokens.find, secrets))


def test_after_its_link_an_invitations_code_logs_a_terminal_in_but_sets_no_password(grace):
    link, code = secrets_of(users.invite(grace))
    assert Client().post(users.link_path(link), NEW).status_code == 302
    assert Client().post(users.link_path(code), NEW).status_code == 404
    assert [client_with(code).post("login/").status_code for _ in range(2)] == [201, 401]


@pytest.mark.parametrize("way", NEW_PASSWORDS)
def test_a_new_password_lifts_the_pause(grace, way):
    for _ in range(throttle.TRIES_PER_NAME_AND_ADDRESS):
        log_in("guess", name="grace")
    assert log_in(PASSWORD, name="grace").status_code == 429
    NEW_PASSWORDS[way](grace)
    assert log_in(PASSWORD, name="grace").status_code == 302


def test_the_upgrade_keeps_only_the_newest_invitation_of_a_user_with_no_password(grace):
    def issued_by_1_0_0(user, days_ago):
        pair = [tokens.issue(Token.Kind.LINK, user, name="invitation") for _ in range(2)]
        made = timezone.now() - timedelta(days=days_ago)
        Token.objects.filter(pk__in=[each.token.pk for each in pair]).update(created_at=made)
        return [each.secret for each in pair]

    ada = users.add("ada")
    change_password_as_the_servers_account(ada)
    stale = issued_by_1_0_0(grace, 2) + issued_by_1_0_0(ada, 2)
    kept = [*issued_by_1_0_0(grace, 1), tokens.issue(user=ada).secret]
    import_module("clustermgr.accounts.migrations.0002_end_stale_links").end_stale_links(apps, None)
    assert not any(map(tokens.find, stale))
    assert all(map(tokens.find, kept))
