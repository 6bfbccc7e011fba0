"""Logging in through a real provider, which runs in a process of its own."""

import html
import json
import re
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import requests
from django.conf import settings as project
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.test import Client

from clustermgr.accounts import oidc_settings, users
from clustermgr.core import join
from clustermgr.core.errors import BadInput
from tests.api.callers import client_with
from tests.pages.reading import words
from tests.pages.test_accounts import NEW

ADA = {"sub": "1", "email": "Ada@lab.example", "email_verified": True, "groups": ["ml"]}
SETTINGS = {
    "CLUSTERMGR_OIDC_ISSUER": "https://login.example",
    "CLUSTERMGR_OIDC_CLIENT_ID": "cluster",
    "CLUSTERMGR_OIDC_CLIENT_SECRET": "its secret",
    "CLUSTERMGR_OIDC_DOMAINS": "lab.example",
}


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    script = Path(__file__).with_name("oidc_provider.py")
    arguments = [tmp_path_factory.mktemp("provider"), f"{project.SERVER_URL}/oidc/callback/"]
    with subprocess.Popen(
        [sys.executable, "-P", script, *arguments], stdout=subprocess.PIPE
    ) as run:
        try:
            yield f"http://127.0.0.1:{int(run.stdout.readline())}"
        finally:
            run.kill()


@pytest.fixture(autouse=True)
def _provider(db, settings, issuer):
    settings.OIDC = oidc_settings.read(SETTINGS | {"CLUSTERMGR_OIDC_ISSUER": issuer})


def way_back(client, claims, start="/oidc/start/"):
    """Where the provider sends the browser."""
    there = client.get(start).url
    asked = requests.get(there, {"claims": json.dumps(claims)}, allow_redirects=False, timeout=60)
    return asked.headers["Location"]


def test_a_first_login_makes_a_user_with_no_rights_and_a_later_one_finds_them(client):
    door = client.get("/account/", follow=True)
    start = html.unescape(re.search(r'href="([^"]+)">Log in through 127.0.0.1', door.text)[1])
    wishes = {"preferred_username": "root", "groups": ["admin", "wheel"]}
    assert client.get(way_back(client, ADA | wishes, start)).url == "/account/"
    ada = get_user(client)
    assert (ada.username, ada.is_superuser, ada.is_staff) == ("ada@lab.example", False, False)
    assert (users.account_of(ada), ada.groups.count()) == (None, 0)

    later = Client()
    later.get(way_back(later, ADA | {"email": "lovelace@lab.example"}))
    assert get_user(later) == ada
    users.disable(ada)
    last = Client()
    assert "is disabled" in words(last.get(way_back(last, ADA)))


@pytest.mark.parametrize(
    ("limits", "claims", "complaint"),
    [
        ({}, {"email": "ada@notlab.example"}, "You need an address at lab.example"),
        ({}, {"email": "ada@lab.example.org"}, "You need an address at lab.example"),
        ({}, {"email_verified": False}, "gave no verified one"),
        ({"groups": ("vision",)}, {}, "does not list you in the group vision"),
        ({"groups": ("ml",)}, {"groups": "html"}, "does not list you in the group ml"),
        ({"client_secret": "wrong"}, {}, "was refused"),
    ],
)
def test_who_is_not_let_in(client, settings, limits, claims, complaint):
    settings.OIDC = replace(settings.OIDC, **limits)
    refused = client.get(way_back(client, ADA | claims))
    assert (refused.status_code, User.objects.count()) == (403, 0)
    assert complaint in words(refused)


def test_a_group_alone_lets_in_someone_with_no_address(client, settings):
    settings.OIDC = replace(settings.OIDC, domains=(), groups=("ml",))
    client.get(way_back(client, {"sub": "2", "preferred_username": "grace h", "groups": ["ml"]}))
    assert get_user(client).username == "grace_h@127.0.0.1"


def test_the_way_back_works_once_and_only_in_the_browser_that_left(client):
    back = way_back(client, ADA)
    assert Client().get(back).status_code == 403
    assert client.get(back).status_code == 302
    client.logout()
    assert client.get(back).status_code == 403


def test_a_namesake_is_not_taken_over_but_may_connect_their_own_login(client, as_user):
    ada = users.add("ada@lab.example", account="ada", administrator=True)
    assert "There is already a user" in words(client.get(way_back(client, ADA)))
    own = as_user(ada)
    assert "Connect ada@lab.example?" in words(own.get(way_back(own, ADA), follow=True))
    assert not ada.oidc_identities.exists()
    own.post("/oidc/connect/")
    client.get(way_back(client, ADA))
    assert get_user(client) == ada


def test_a_terminal_logs_in_once_with_a_code_that_sets_no_password(client):
    client.get(way_back(client, ADA))
    code = re.search(r"login (cm1_[^<]+)", client.post("/account/terminal/").text)[1]
    secret = join.decode(code).secret
    assert Client().post(users.link_path(secret), NEW).status_code == 404
    token = client_with(secret).post("login/").json()["token"]
    assert client_with(token).read("users/me/")["username"] == "ada@lab.example"
    assert client_with(secret).post("login/").status_code == 401


def test_a_provider_that_is_away_is_named(client, settings):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        settings.OIDC = replace(settings.OIDC, issuer="http://{}:{}".format(*unheard.getsockname()))
        away = client.get("/oidc/start/")
    assert (away.status_code, "127.0.0.1 gave no usable answer" in words(away)) == (502, True)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("DOMAINS", "", "or anyone whom https://login.example knows could log in"),
        ("CLIENT_ID", "", "also needs CLUSTERMGR_OIDC_CLIENT_ID"),
        ("ISSUER", "http://login.example", "must be an https:// address"),
    ],
)
def test_unsafe_or_partial_settings_are_refused(name, value, complaint):
    with pytest.raises(BadInput, match=complaint):
        oidc_settings.read(SETTINGS | {f"CLUSTERMGR_OIDC_{name}": value})
