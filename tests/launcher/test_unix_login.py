import grp
import os
import pwd
import socket
import tempfile
from pathlib import Path

import pytest
from django.contrib.admin.models import LogEntry

from clustermgr.accounts import tokens, users
from clustermgr.control import people, unix_login
from clustermgr.core import login_socket
from clustermgr.core.errors import Forbidden, Refused, Unreachable
from clustermgr.core.login_socket import Answer
from clustermgr.launcher import login_listener
from tests.waiting import wait_until

ACCOUNTS = {
    0: ("root", "/bin/bash"),
    114: ("postgres", "/bin/bash"),
    1001: ("vera", "/bin/bash"),
    1002: ("backup", "/usr/sbin/nologin"),
    1003: ("runner", "/bin/sh"),
    65534: ("nobody", "/bin/sh"),
    700_123: ("ldap-lou", ""),
}
GROUPS = {1001: "vera", 2000: "vision", 2001: "speech"}


@pytest.fixture
def head(db, monkeypatch):
    """Stands in for the head's directory. Returns vera's group ids."""
    gids = [1001, 2000, 4040]

    def account(uid):
        name, shell = ACCOUNTS[uid]
        return pwd.struct_passwd((name, "x", uid, uid, "", "/", shell))

    monkeypatch.setattr(pwd, "getpwuid", account)
    monkeypatch.setattr(os, "getgrouplist", lambda name, gid: gids if name == "vera" else [])
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group((GROUPS[gid], "", gid, [])))
    monkeypatch.setattr(grp, "getgrnam", {name: name for name in GROUPS.values()}.__getitem__)
    monkeypatch.setattr(unix_login, "LOGIN_DEFS", Path("/no/such"))
    return gids


def user_behind(uid):
    return tokens.find(unix_login.admit(uid)[0]).user


def test_an_account_becomes_a_user_whose_groups_follow_the_head(head):
    vera = user_behind(1001)
    assert (vera.username, users.account_of(vera), vera.is_superuser) == ("vera", "vera", False)
    assert users.groups_of(vera) == ["vision"]
    assert user_behind(700_123).username == "ldap-lou"

    users.set_groups(vera, ["deadline", "vision"], create=True)
    head[1] = 2001
    assert users.groups_of(user_behind(1001)) == ["deadline", "speech"]
    assert "vision → deadline, speech" in LogEntry.objects.latest("pk").change_message


def test_a_new_user_is_led_to_the_pages_until_they_have_a_password(head, client):
    _, link = unix_login.admit(1001)
    password = dict.fromkeys(("new_password1", "new_password2"), "a long enough phrase")

    assert client.post(link, password, follow=True).context["user"].username == "vera"
    assert unix_login.admit(1001)[1] == ""


def test_a_group_that_the_next_login_would_undo_is_warned_of(head, monkeypatch):
    monkeypatch.setattr(pwd, "getpwnam", lambda name: pwd.getpwuid(1001))

    _, undone = people.change_groups(user_behind(1001), ["speech"], ())

    assert undone.startswith("speech is a Unix group on the head")


def test_an_account_is_the_user_whose_jobs_run_as_it_unless_they_are_disabled(head):
    user = users.add("v.lind", account="vera")
    assert user_behind(1001) == user
    users.disable(user)
    with pytest.raises(Forbidden, match="disabled"):
        unix_login.admit(1001)


def test_a_user_is_not_taken_over_by_an_account_of_the_same_name(head):
    users.add("Vera", administrator=True)
    with pytest.raises(Forbidden, match="users edit Vera --unix vera"):
        unix_login.admit(1001)


@pytest.mark.parametrize("uid", [0, 114, 1002, 1003, 65534, 4321])
def test_system_shared_and_unknown_accounts_never_get_in(pool, head, uid):
    pool.add_node("n1", account="runner", shared_account=True)
    with pytest.raises(Forbidden):
        unix_login.admit(uid)


def test_logins_do_not_pile_up_tokens(head):
    secrets = [unix_login.admit(1001)[0] for _ in range(unix_login.TOKENS_KEPT + 1)]
    assert [bool(tokens.find(each)) for each in secrets] == [False] + [True] * len(secrets[1:])


def test_the_kernel_says_who_is_at_the_socket(monkeypatch, settings):
    monkeypatch.setattr(unix_login, "admit", lambda uid: (f"for {uid}", ""))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run", "login.sock")
        with pytest.raises(Unreachable, match="CLUSTERMGR_UNIX_LOGIN"):
            login_socket.ask(str(path))
        login_listener.start(path)
        with socket.socket(socket.AF_UNIX) as silent:
            wait_until(lambda: silent.connect_ex(str(path)) == 0)
            assert login_socket.ask(str(path)) == Answer(settings.SERVER_URL, f"for {os.geteuid()}")
        assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o666, 0o755)


def test_a_folder_that_others_can_write_in_is_refused(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open")
    folder.chmod(0o1777)
    with pytest.raises(Refused, match="Other accounts can write"):
        login_listener.start(folder / "s")
