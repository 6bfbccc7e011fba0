"""The server's half of a tunnel, behind a real uvicorn. The test itself is client and agent."""

import json
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
import uvicorn
from django import db
from django.core.handlers.wsgi import WSGIHandler
from django.test import Client
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from clustermgr.accounts import tokens
from clustermgr.core.frames import MAX_DATA_BYTES, Frame, pack
from clustermgr.site import background
from clustermgr.site.serving import Server
from clustermgr.tunnels import entering, relay
from tests.api.callers import client_of
from tests.api.scene import Scene
from tests.api.test_routes import ALLOWED, CALLERS
from tests.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)


@contextmanager
def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        application = Server(WSGIHandler(), threads=2)
        config = uvicorn.Config(application, log_config=None, **relay.UVICORN_OPTIONS)
        running = uvicorn.Server(config)
        thread = threading.Thread(target=running.run, args=([listener.dup()],))
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        running.should_exit = True
        thread.join()


class Lab:
    def __init__(self, pool, stack):
        self.pool, self.stack, self.address = pool, stack, stack.enter_context(serving())
        self.node, self.answered = pool.add_node(), set()
        self.job = pool.submit_job()
        pool.schedule()

    def dial(self, path, secret=None, address=None, **headers):
        if secret:
            headers["Authorization"] = f"Bearer {secret}"
        url = f"ws://{address or self.address}{path}"
        opened = connect(
            url, additional_headers=headers, proxy=None, max_queue=1, close_timeout=0.1
        )
        return self.stack.enter_context(opened)

    def enter(self, secret, query="purpose=exec", job=None, **headers):
        path = f"/api/v1/tunnels/{(job or self.job).job_id}/open/?{query}"
        return self.dial(path, secret, **headers)

    def call(self):
        (call,) = [call for call in self.node.sync().calls if call.id not in self.answered]
        return call

    def answer(self):
        self.answered.add(call_id := self.call().id)
        return self.dial(f"/agent/tunnels/{call_id}", self.node.token)


@pytest.fixture
def lab(pool, monkeypatch):
    monkeypatch.setattr(background, "start", lambda: None)
    monkeypatch.setattr(relay, "RECHECK_SECONDS", 0.05)
    monkeypatch.setitem(db.connections.settings["default"], "CONN_MAX_AGE", 0)
    with ExitStack() as stack:
        yield Lab(pool, stack)


def secret_of(user, **options):
    return tokens.issue(user=user, **options).secret


def refusal(opening, *arguments, **options):
    with pytest.raises(InvalidStatus) as refused:
        opening(*arguments, **options)
    response = refused.value.response
    return response.status_code, json.loads(response.body)["error"]["message"]


def problem_in(frame):
    assert frame[0] == Frame.PROBLEM
    return json.loads(frame[1:])


def test_frames_pass_both_ways_and_one_end_closing_closes_the_other(lab):
    client = lab.enter(secret_of(lab.pool.alice), "purpose=forward&port=6006")
    client.send(pack(Frame.INPUT, b"sent before the agent came"))
    call = lab.call()
    assert (call.container, call.port) == (lab.node.container_of(lab.job), 6006)
    agent = lab.answer()
    assert agent.recv(60) == pack(Frame.INPUT, b"sent before the agent came")
    agent.send(pack(Frame.OUTPUT, bytes(range(256))))
    assert client.recv(60) == pack(Frame.OUTPUT, bytes(range(256)))
    wait_until(lambda: not lab.node.sync().calls)
    client.close()
    with pytest.raises(ConnectionClosed):
        agent.recv(60)


def test_a_frame_past_the_limit_ends_the_tunnel_and_is_not_passed_on(lab):
    client, agent = lab.enter(secret_of(lab.pool.alice)), lab.answer()
    with pytest.raises(ConnectionClosed):  # noqa: PT012
        client.send(pack(Frame.INPUT, bytes(MAX_DATA_BYTES + 1)))
        client.recv(60)
    with pytest.raises(ConnectionClosed):
        agent.recv(60)


def test_each_entry_is_on_record_for_the_owner_alone(lab):
    alice, admin = secret_of(lab.pool.alice), secret_of(lab.pool.admin)
    for secret, query in [(alice, "purpose=forward&port=80")] * 2 + [(admin, "purpose=exec")] * 2:
        lab.enter(secret, query)
        lab.answer()
    path = f"tunnels/{lab.job.job_id}/"
    rows = client_of(lab.pool.alice).read(path)["results"]
    assert [(row["user"], row["deed"], row["times"]) for row in rows] == [
        ("alice", "connected to its port 80", 2),
        *[("admin", "ran a command in it", 1)] * 2,
    ]
    assert client_of(lab.pool.user("bob")).get(path).status_code == 403


def test_of_every_kind_of_caller_only_the_right_ones_open_either_websocket(lab, settings, tmp_path):
    settings.MEDIA_ROOT, settings.PUBLIC_READ = tmp_path, True
    scene = Scene(lab.pool)

    def let_in(path):
        for caller in sorted(CALLERS):
            with suppress(InvalidStatus):
                lab.dial(path, **scene.headers(caller))
                yield caller

    clients = set(let_in(scene.fill("/api/v1/tunnels/{application}/open/?purpose=exec")))
    calls = scene.host.sync().calls

    assert clients == ALLOWED["WRITER"]
    assert len(calls) == len(clients)
    assert list(let_in(f"/agent/tunnels/{calls[0].id}")) == ["host's token"]


def test_a_login_gets_in_only_from_our_own_pages_and_until_it_ends(lab):
    browser = Client()
    browser.force_login(lab.pool.alice)
    cookie = f"sessionid={browser.cookies['sessionid'].value}"
    for origin in ("http://127.0.0.1:1", "https://example.org", "null"):
        assert "another site" in refusal(lab.enter, None, Cookie=cookie, Origin=origin)[1]
    page = lab.enter(None, Cookie=cookie, Origin=f"http://{lab.address}")
    lab.answer()
    browser.logout()
    assert "no longer" in problem_in(page.recv(60))["message"]


def test_only_the_called_node_answers_once_and_where_the_client_waits(lab):
    other = lab.pool.add_node("other")
    lab.enter(secret_of(lab.pool.alice))
    path = f"/agent/tunnels/{lab.call().id}"
    assert other.sync().calls == []
    assert refusal(lab.dial, path, other.token)[0] == 421
    assert refusal(lab.dial, path, secret_of(lab.pool.admin))[0] == 403
    with serving() as second_server:
        assert refusal(lab.dial, path, lab.node.token, second_server)[0] == 421
    lab.answer()
    assert refusal(lab.dial, path, lab.node.token)[0] == 421


@pytest.mark.parametrize("how", ["revoked", "disabled", "demoted"])
def test_losing_the_right_ends_what_is_open(lab, how):
    admin = lab.pool.admin
    issued = tokens.issue(user=admin)
    client, agent = lab.enter(issued.secret), lab.answer()
    if how == "revoked":
        tokens.revoke(issued.token)
    admin.is_active, admin.is_superuser = how != "disabled", how != "demoted"
    admin.save()
    assert problem_in(client.recv(60)) == {"message": relay._NO_LONGER_ALLOWED}
    with pytest.raises(ConnectionClosed):
        agent.recv(60)


def test_a_job_that_cannot_be_entered_says_why(lab):
    pool, secret = lab.pool, secret_of(lab.pool.alice)
    pool.add_node("old", abilities=[], agent_version="1.0.0")
    pool.add_node("campus", abilities=[], pool=True)
    old, pooled = pool.submit_job(host="old"), pool.submit_job(host="campus")
    held = pool.submit_job(hold=True)
    pool.schedule()
    for job, query, cause in (
        (old, "purpose=exec", "old, whose agent is 1.0.0"),
        (pooled, "purpose=exec", "HTCondor pool campus"),
        (held, "purpose=exec", "is not running"),
        (lab.job, "purpose=attach", "has no terminal"),
        (lab.job, "purpose=exec&rank=1", "ranks 0 to 0"),
        (lab.job, "purpose=forward", "Give a port"),
    ):
        assert cause in refusal(lab.enter, secret, query, job)[1]


def test_a_client_is_told_when_no_agent_comes(lab, monkeypatch):
    monkeypatch.setattr(entering, "CALL_SECONDS", 0.1)
    problem = problem_in(lab.enter(secret_of(lab.pool.alice)).recv(60))
    assert problem["passing"]
    assert "n1 did not reach this server" in problem["message"]
    assert lab.node.sync().calls == []


def test_a_user_may_have_only_so_many_open(lab, monkeypatch):
    monkeypatch.setattr(relay, "MAX_PER_USER", 1)
    secret = secret_of(lab.pool.alice)
    client, agent = lab.enter(secret), lab.answer()
    assert refusal(lab.enter, secret)[0] == 429
    lab.enter(secret_of(lab.pool.admin))
    lab.answer()
    client.close()
    agent.close()

    def gets_in():
        try:
            return lab.enter(secret)
        except InvalidStatus:
            return None

    wait_until(gets_in)
    lab.answer()
