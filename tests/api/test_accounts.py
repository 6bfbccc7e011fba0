import base64
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from clustermgr.accounts import bootstrap, tokens, users
from clustermgr.accounts.models import Token
from clustermgr.core import join
from scheduler.caps import exception_of
from tests.api.callers import Api, client_of, client_with, error_of

PASSWORD = "a long enough password"


def works(client):
    return client.get("users/me/").status_code == 200


def test_a_token_is_shown_once_and_stored_hashed(alice):
    made = alice.post("tokens/", {"name": "laptop"}).json()
    assert client_with(made["token"]).read("users/me/")["username"] == "alice"
    assert made["token"] not in str([*Token.objects.values(), alice.read("tokens/")])


def test_a_token_also_works_as_the_password_of_basic(pool):
    credentials = base64.b64encode(f"anyone:{tokens.issue(user=pool.alice).secret}".encode())
    assert works(Api(headers={"Authorization": f"Basic {credentials.decode()}"}))


@pytest.mark.parametrize(
    "header", ["Bearer", "Bearer é", "Basic é", "Basic /w==", "Basic Ov8=", "X y"]
)
def test_a_malformed_authorization_is_a_401(db, header):
    response = Api(headers={"Authorization": header}).get("users/me/")
    assert error_of(response) == (401, "unauthenticated", None)
    assert response["WWW-Authenticate"].startswith("Bearer")


def test_a_token_expires_and_cannot_make_one_that_outlives_it(pool):
    brief = client_of(pool.alice, lifetime=timedelta(hours=1))
    made = brief.post("tokens/").json()
    assert brief.rows("tokens/", "expires_at") == [made["expires_at"]] * 2
    Token.objects.update(expires_at=timezone.now())
    assert not works(brief)


def test_only_its_user_or_an_administrator_revokes_a_token(pool, alice, bob, admin):
    for revoker in (alice, admin):
        token, secret = tokens.issue(user=pool.alice)
        assert bob.delete(f"tokens/{token.pk}/").status_code == 404
        assert revoker.delete(f"tokens/{token.pk}/").status_code == 204
        assert not works(client_with(secret))


def test_authenticating_takes_one_query_and_rarely_writes(pool, django_assert_num_queries):
    secret = tokens.issue(user=pool.alice).secret
    tokens.find(secret)
    with django_assert_num_queries(1):
        token = tokens.find(secret)
        assert (token.user.username, bool(token.last_used_at)) == ("alice", True)


def test_an_invitation_is_good_for_one_login_and_nothing_else(admin):
    invitation = admin.post("users/", {"username": "carol", "unix_account": "c42"}).json()
    invited = client_with(join.decode(invitation["code"]).secret)
    assert error_of(invited.get("users/me/"))[0] == 403
    carol = client_with(invited.post("login/").json()["token"])
    assert carol.read("users/me/")["unix_account"] == "c42"
    assert invited.post("login/").status_code == 401
    assert b"carol" in Api().get(invitation["link"]).content


@pytest.mark.parametrize(
    ("user", "status", "field"),
    [
        ({"username": "alice"}, 409, "username"),
        ({"username": "ALICE"}, 409, "username"),
        ({"username": "me"}, 400, "username"),
        ({"username": "two words"}, 400, "username"),
        ({"username": "carol", "unix_account": "root"}, 400, "unix_account"),
        ({"username": "carol", "unix_account": "alice"}, 409, "unix_account"),
        ({"username": "carol", "unix_account": "-x"}, 400, "unix_account"),
    ],
)
def test_a_bad_user_is_not_half_stored(admin, user, status, field):
    assert error_of(admin.post("users/", user))[::2] == (status, field)
    assert User.objects.count() == 2


def test_only_administrators_set_unix_accounts(alice, admin):
    assert alice.patch("users/me/", {"unix_account": "postgres"}).status_code == 403
    changed = admin.patch("users/alice/", {"unix_account": "a2", "admin": True}).json()
    assert (changed["unix_account"], changed["admin"]) == ("a2", True)
    assert admin.patch("users/alice/", {"unix_account": None}).json()["unix_account"] is None


def test_a_disabled_user_is_out_at_once_and_nothing_old_comes_back(pool, alice, admin):
    browser = Api()
    browser.force_login(pool.alice)
    link = users.one_time_secret(pool.alice).secret
    assert works(browser)
    for action in ("disable", "enable"):
        admin.post(f"users/alice/{action}/")
        assert not works(alice)
        assert not works(browser)
        assert tokens.find(link) is None


def test_unticking_active_is_enough_to_stop_a_token(pool, alice):
    User.objects.filter(pk=pool.alice.pk).update(is_active=False)
    assert not works(alice)


def test_the_last_administrator_stays(admin):
    assert error_of(admin.post("users/me/disable/"))[0] == 409
    assert error_of(admin.patch("users/me/", {"admin": False}))[0] == 409


def test_a_password_is_set_changed_and_traded_for_a_token(pool):
    alice = client_of(users.add("carol"))
    path = "users/me/password/"
    assert error_of(alice.post(path, {"new_password": "short"})) == (
        400,
        "bad_input",
        "new_password",
    )
    assert alice.post(path, {"new_password": PASSWORD}).status_code == 204
    assert error_of(alice.post(path, {"new_password": PASSWORD * 2}))[2] == "current_password"
    token = Api().post("login/", {"username": "carol", "password": PASSWORD}).json()["token"]
    assert works(client_with(token))


def test_guessing_passwords_is_throttled(pool):
    guess = {"username": "alice", "password": "guess"}
    statuses = [Api().post("login/", guess).status_code for _ in range(10)]
    assert (statuses[0], statuses[-1]) == (401, 429)


def test_a_login_writes_only_with_its_csrf_token(pool):
    browser = Api(enforce_csrf_checks=True)
    browser.force_login(pool.alice)
    browser.get("docs/")
    job = {"command": ["true"]}
    assert error_of(browser.post("job-clusters/", job))[0] == 403
    form = browser.post("job-clusters/", "a=b", content_type="application/x-www-form-urlencoded")
    assert form.status_code in (403, 415)
    token = {"X-CSRFToken": browser.cookies["csrftoken"].value}
    assert browser.post("job-clusters/", job, headers=token).status_code == 201


def test_up_finds_its_administrator_and_token_again(db):
    user = bootstrap.first_administrator("root")
    assert (user.is_superuser, users.account_of(user)) == (True, "root")
    assert bootstrap.first_administrator("root") == user
    secret = bootstrap.client_token(user)
    assert bootstrap.client_token(user, secret) == secret
    assert bootstrap.client_token(user, "stale") != secret


def test_up_never_promotes_a_user_who_merely_has_the_accounts_name(db):
    namesake = users.add("ops")
    assert bootstrap.first_administrator("ops") != namesake


def test_an_account_that_no_node_can_run_as_gets_a_warning(pool, admin):
    pool.add_node("n1", account="alice")
    added = admin.post("users/", {"username": "carol", "unix_account": "no-such-c1"}).json()
    changed = admin.patch("users/carol/", {"unix_account": "no-such-c2"}).json()
    assert ["no-such-c1" in warning for warning in added["warnings"]] == [True]
    assert ["no-such-c2" in warning for warning in changed["warnings"]] == [True]
    assert admin.post("users/alice/invite/").json()["warnings"] == []


def test_an_administrator_gives_and_ends_an_exception_to_the_caps(pool, alice, admin):
    wanted = {"max": {"gpus": 8}, "max_until": "2099-03-01T00:00:00Z"}
    assert alice.patch("users/me/", wanted).status_code == 403
    (said,) = admin.patch("users/alice/", wanted).json()["said"]
    assert "8 GPUs" in said
    assert "until 2099-03-01" in said
    for wrong in ({"max": {"gups": 8}}, {"max_until": "2001-01-01T00:00:00Z"}):
        assert admin.patch("users/alice/", {"admin": True, **wrong}).status_code == 400
    assert (exception_of(pool.alice).caps, admin.read("users/alice/")["admin"]) == (
        {"gpus": 8},
        False,
    )
    admin.patch("users/alice/", {"max": {"cpus": 4}})
    assert alice.read("users/me/")["own_caps"] == wanted | {"max": {"gpus": 8, "cpus": 4}}
    assert client_of(pool.user("bob")).read("users/alice/")["own_caps"] is None
    admin.patch("users/alice/", {"max": None})
    assert exception_of(pool.alice) is None
    assert admin.patch("users/alice/", {"max_until": wanted["max_until"]}).status_code == 400


def test_joining_a_group_keeps_the_others_and_a_slip_in_its_name_is_named(pool, admin):
    admin.patch("users/alice/", {"groups": ["vision", "old"]})

    changed = admin.patch("users/alice/", {"join_groups": ["visoin"], "leave_groups": ["Old"]})

    assert users.groups_of(pool.alice) == ["vision", "visoin"]
    assert 'Group visoin is new. Did you mean "vision"?' in changed.json()["warnings"]
    refused = admin.patch("users/alice/", {"leave_groups": ["old"]})
    assert error_of(refused) == (400, "bad_input", "leave_groups")
