import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from clustermgr.accounts import bootstrap, throttle, tokens, users
from clustermgr.accounts.models import LoginFailure
from tests.pages.reading import title, words

PASSWORD = "a long enough phrase"
NEW = {"new_password1": PASSWORD, "new_password2": PASSWORD}


@pytest.fixture
def ada(db):
    user = users.add("ada", administrator=True)
    user.set_password(PASSWORD)
    user.save()
    return user


def log_in(password, url="/login/", name="ada", address="10.0.0.1"):
    return Client().post(url, {"username": name, "password": password}, REMOTE_ADDR=address)


def test_a_login_leads_back_to_the_page_that_was_asked_for(ada):
    assert log_in(PASSWORD, "/login/?next=/cluster/nodes").url == "/cluster/nodes"
    assert log_in(PASSWORD, "/login/?next=https://example.org/").url == "/cluster"


@pytest.mark.parametrize("url", ["/login/", "/admin/login/"])
def test_failed_logins_pause_that_name_at_that_address_for_a_while(ada, url):
    for _ in range(throttle.TRIES_PER_NAME_AND_ADDRESS):
        assert "is wrong" in log_in("guess", url).text
    assert "Too many logins have failed" in log_in(PASSWORD, url).text
    assert log_in(PASSWORD).status_code == 429
    assert log_in(PASSWORD, url, address="10.0.0.2").status_code == 302
    LoginFailure.objects.update(at=timezone.now() - throttle.WINDOW - timedelta(seconds=1))
    assert log_in(PASSWORD, url).status_code == 302


def test_one_address_cannot_try_name_after_name(ada, monkeypatch):
    monkeypatch.setattr(throttle, "TRIES_PER_ADDRESS", 3)
    statuses = [log_in("guess", name=f"user{number}").status_code for number in range(4)]
    assert statuses == [200, 200, 200, 429]


def test_the_link_that_up_prints_logs_in_once(ada, client):
    path = bootstrap.login_path(ada)
    assert title(client.get(path, follow=True)) == "Applications"
    again = Client().get(path)
    assert (again.status_code, title(again)) == (404, "This link no longer works")


def test_an_invitation_survives_a_preview_and_is_spent_by_choosing_a_password(db, client):
    path = users.link_path(users.one_time_secret(users.add("grace")).secret)
    assert "Welcome, grace" in words(client.get(path))
    assert "too short" in words(client.post(path, dict.fromkeys(NEW, "abc")))
    assert client.get("/cluster").status_code == 302
    assert title(client.post(path, NEW, follow=True)) == "Applications"
    assert Client().post(path, NEW).status_code == 404
    assert log_in(PASSWORD, name="grace").status_code == 302


def test_an_api_token_is_no_login_link(ada, client):
    assert client.get(users.link_path(tokens.issue(user=ada).secret)).status_code == 404


def test_changing_a_password_needs_the_old_one_if_there_is_one(ada, as_user):
    assert as_user(users.add("new")).post("/account/password/", NEW).url == "/account/"
    client = as_user(ada)
    assert client.post("/account/password/", NEW).status_code == 200
    done = client.post("/account/password/", {"old_password": PASSWORD, **NEW}, follow=True)
    assert "Your password is set." in words(done)


def test_a_user_makes_and_revokes_only_their_own_tokens(alice, bob):
    made = alice.post("/account/", {"name": "laptop", "lifetime": "30", "read_only": "on"})
    secret = re.search(r'id="secret">([^<]+)', made.text)[1]
    token = tokens.find(secret)
    assert token.read_only
    assert round((token.expires_at - timezone.now()) / timedelta(days=1)) == 30
    assert secret not in alice.get("/account/").text

    revoke = f"/account/tokens/{token.pk}/revoke/"
    assert bob.post(revoke).status_code == 404
    assert title(alice.get(revoke)) == 'Revoke the token "laptop"?'
    assert tokens.find(secret)
    alice.post(revoke)
    assert tokens.find(secret) is None


def test_sending_the_token_form_again_makes_no_second_token(pool, alice):
    alice.post("/account/", {"name": "laptop"})
    assert "no second one was made" in words(alice.post("/account/", {"name": "laptop"}))
    assert pool.alice.tokens.count() == 1


def test_the_apis_page_leads_back(alice):
    assert 'href="/cluster">← Back' in alice.get("/api/v1/docs/").text


def test_the_account_shows_what_its_user_keeps_on_the_head(alice, bob, work, settings):
    settings.OUTPUT_QUOTA_MIB, settings.FILES_QUOTA_MIB = 1, 0
    written = len("secret-error\nsecret-output\n")
    assert f"Your output on the head {written} B of 1 MiB" in words(alice.get("/account/"))
    assert "Your files on the head 0 B with no quota" in words(alice.get("/account/"))
    assert "Your output on the head 0 B" in words(bob.get("/account/"))
