"""Users, tokens, logins and nodes, on a cluster of their own that serves TLS."""

import ssl
import stat
import urllib.request

import pytest

from clustermgr.client.connection import Connection
from tests.live import Clusters
from tests.terminal import Terminal, until_file
from tests.waiting import wait_until


@pytest.fixture(scope="module")
def lab():
    with Clusters() as start:
        yield start("--listen=127.0.0.1", "--cpus=2", "--memory=16G")


@pytest.fixture
def admin(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Terminal(lab.home)


def invite(admin, name):
    return admin(f"users add {name}").stdout.splitlines()[1].strip().removeprefix("clustermgr ")


def test_an_invitations_line_logs_in_once_and_leaves_a_certificate_for_other_programs(
    lab, admin, offline
):
    line = invite(admin, "alice")

    assert offline(line).stdout == f"Logged in to {lab.url} as alice.\n"

    assert stat.S_IMODE((offline.home / "client.toml").stat().st_mode) == 0o600
    trusting = ssl.create_default_context(cafile=offline.home / "server.pem")
    with urllib.request.urlopen(f"{lab.url}/healthz", context=trusting) as answer:
        assert answer.status == 200
    assert "users invite" in offline(line, status=1).stderr
    assert [token["user"] for token in offline.json("tokens")] == ["alice"]


def test_a_password_or_a_token_logs_in_only_to_the_pinned_server(lab, admin, offline):
    offline(invite(admin, "bob"))
    token = offline("tokens add").stdout.strip()
    password = "correct horse battery"
    Connection(lab.url, token, lab.pin).post("users/me/password/", {"new_password": password})
    (offline.home / "client.toml").unlink()
    login = f"login {lab.url} --pin {lab.pin}"

    assert "not trusted" in offline(f"login {lab.url} --token {token}", status=3).stderr
    assert "pinned" in offline(f"login {lab.url} --pin {'0' * 64}", status=3).stderr
    assert "wrong" in offline(login, input="bob\nguess\n", status=1).stderr
    assert "unknown" in offline(f"{login} --token nonsense", status=1).stderr
    assert not (offline.home / "client.toml").exists()

    assert "as bob" in offline(f"{login} --user bob", input=f"{password}\n").stdout
    assert "as bob" in offline(f"{login} --token -", input=f"{token}\r\n").stdout


def test_a_user_is_changed_disabled_and_invited_back(lab, admin, offline):
    offline(invite(admin, "carol"))
    offline("users add mallory", status=1)

    admin("users edit carol --unix nobody")
    admin("users disable carol")

    assert "disabled" in offline("q", status=1).stderr
    assert ["carol", "disabled", "nobody"] in [
        line.split()[:3] for line in admin("users").stdout.splitlines()
    ]
    link = admin.json("users invite carol")["link"]
    assert "as carol" in offline(f"login {link} --pin {lab.pin}").stdout


def test_a_colleague_sees_that_a_job_exists_but_nothing_private(admin, offline):
    offline(invite(admin, "dave"))
    cluster = admin.submit("--hold --each x=secret,secret2 -- echo secret {x}")

    assert offline.json("q") == []
    assert cluster in [row["id"] for row in offline.json("q --all")]
    for line in (f"q {cluster}", f"show {cluster}", f"show {cluster}.0"):
        text = offline(line).stdout
        assert "held" in text.lower()
        assert "secret" not in text
    assert "2 held" in offline(f"wait {cluster}", status=5).stdout
    for command in ("logs", "why", "rm"):
        offline(f"{command} {cluster}", status=1)
    admin(f"rm {cluster}")


def test_a_read_only_token_looks_until_it_is_revoked(admin):
    env = {"CLUSTERMGR_TOKEN": admin("tokens add monitor --read-only --expires 3d").stdout}
    [row] = [line.split() for line in admin("tokens").stdout.splitlines() if "monitor" in line]

    assert "read-only" in row
    admin("nodes", env=env)
    admin("run -- true", env=env, status=1)
    admin(f"tokens revoke {row[0]}")
    assert "revoked" in admin("nodes", env=env, status=1).stderr


def test_a_drained_node_finishes_its_work_and_says_who_drained_it(admin, tmp_path):
    name = admin.json("nodes")[0]["name"]
    running = admin.submit(f"-- {until_file('go')}")
    wait_until(lambda: admin.statuses(running) == ["RUNNING"])

    assert "no node" in admin(f"nodes drain {name} typo", status=1).stderr
    assert admin.json("nodes")[0]["state"] == "RUNNING"
    assert "1 job still running" in admin(f"nodes drain {name} --reason 'new fan'").stdout
    listing = admin("nodes --state decommissioning").stdout
    assert "1 of 2" in listing
    assert ": new fan" in listing

    (tmp_path / "go").touch()
    admin(f"wait {running}")
    admin(f"nodes resume {name}")
    admin("run --wait -- true")


def test_a_label_is_made_on_demand_and_taken_away(admin):
    name = admin.json("nodes")[0]["name"]

    assert "Only jobs with --label big" in admin(f"nodes label {name} big").stderr
    assert [node["name"] for node in admin.json("nodes --label big")] == [name]
    admin(f"nodes label --shared {name} big")
    admin("run --wait -- true")
    admin(f"nodes label --none {name}")
    assert admin.json("nodes --label big") == []


def test_a_machine_joins_with_the_printed_code_shows_outside_use_and_is_removed(lab, admin):
    assert "clustermgr agent --join cm1_" in admin("nodes add").stdout
    agent = lab.add_agent("--cpus=1", name="zeta")
    agent.stop()
    outside = '{"outside": [{"account": "erin", "program": "python", "gpus": [1]}]}'
    lab.query("UPDATE nodes_node SET status_json = %s WHERE name = 'zeta'", [outside])

    assert "erin (python) holds GPU 1 outside clustermgr" in admin("nodes").stdout
    assert admin("nodes remove zeta").stdout == "Removed zeta.\n"
    assert "zeta" not in admin("nodes").stdout
