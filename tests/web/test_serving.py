"""The ASGI wrapper, behind a real uvicorn, with views that count their own runs."""

import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import uvicorn
from django import db
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path

from clustermgr.accounts import tokens
from clustermgr.accounts.models import Token
from clustermgr.site import background, bodies
from clustermgr.site.serving import Server
from clustermgr.web import limits, longpoll
from clustermgr.web.longpoll import hub
from tests.waiting import wait_until

THREADS = 2
seen = SimpleNamespace()


def echo(request):
    seen.runs.append(request.body)
    return HttpResponse(request.body)


def poll(request):
    news = seen.news
    seen.during_view()
    seen.runs.append(request.body)
    if news:
        return HttpResponse(news)
    longpoll.wait(request, ["news"], float(request.GET["wait"]))
    return HttpResponse(status=204)


def endless(request):
    def pieces():
        try:
            while True:
                yield bytes(65536)
        finally:
            seen.closed_streams += 1

    return StreamingHttpResponse(pieces())


class Urls:
    urlpatterns = [
        path("echo", echo),
        path("agent/sync", echo),
        path("poll", poll),
        path("endless", endless),
    ]


@pytest.fixture
def server(settings, monkeypatch):
    settings.ROOT_URLCONF = Urls
    settings.MIDDLEWARE = ["clustermgr.web.middleware.GuardMiddleware"]
    monkeypatch.setattr(background, "start", lambda: None)
    monkeypatch.setitem(db.connections.settings["default"], "CONN_MAX_AGE", 0)
    vars(seen).update(runs=[], news="", during_view=lambda: None, closed_streams=0)
    application = Server(WSGIHandler(), threads=THREADS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(application, log_config=None, ws="none"))
        thread = threading.Thread(target=running.run, args=([listener.dup()],))
        thread.start()
        yield SimpleNamespace(address=listener.getsockname(), application=application)
        running.should_exit = True
        thread.join()


def call(server, method, target, body=None, **headers):
    connection = http.client.HTTPConnection(*server.address, timeout=60)
    try:
        connection.request(method, target, body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def send(server, raw):
    connection = socket.create_connection(server.address, timeout=60)
    connection.sendall(raw)
    return connection


def status_of(connection):
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status


def parked(server):
    return len(server.application._parked)


def post_head(length, extra=""):
    return f"POST /echo HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n{extra}\r\n".encode()


def test_stalled_uploads_hold_no_thread(server):
    stalled = [send(server, post_head(100) + b"part") for _ in range(5 * THREADS)]
    assert call(server, "POST", "/echo", b"next") == (200, b"next")
    for connection in stalled:
        connection.close()


def test_agents_are_heard_while_every_other_thread_is_busy(server):
    arrived, finish = threading.Semaphore(0), threading.Event()
    seen.during_view = lambda: (arrived.release(), finish.wait(60))
    with ThreadPoolExecutor(THREADS) as callers:
        slow = [callers.submit(call, server, "GET", "/poll?wait=0") for _ in range(THREADS)]
        assert all(arrived.acquire(timeout=60) for _ in slow)
        assert call(server, "POST", "/agent/sync", b"alive") == (200, b"alive")
        assert not any(each.done() for each in slow)
        finish.set()


def test_a_stalled_upload_is_given_up_on(server, monkeypatch):
    monkeypatch.setattr(bodies, "STALL_SECONDS", 0.05)
    assert status_of(send(server, post_head(100) + b"part")) == 408
    assert seen.runs == []


def test_a_chunked_body_arrives_whole(server):
    assert call(server, "POST", "/echo", iter([b"one ", b"two"])) == (200, b"one two")


def test_a_body_that_was_cut_off_reaches_no_view(server):
    with send(server, post_head(100) + b"part") as connection:
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert call(server, "POST", "/echo", b"next") == (200, b"next")
    assert seen.runs == [b"next"]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    assert status_of(send(server, post_head(limits.MAX_BODY_BYTES + 1))) == 413


def test_only_a_token_that_may_write_gets_a_large_body_spooled(server, transactional_db):
    body = bytes(range(256)) * (2 * limits.SMALL_BODY_BYTES // 256)
    secret = tokens.issue(Token.Kind.NODE).secret
    assert status_of(send(server, post_head(len(body)))) == 401
    assert status_of(send(server, post_head(len(body), "Authorization: Bearer no\r\n"))) == 401
    for sent in (body, iter([body[:1000], body[1000:]])):
        assert call(server, "POST", "/echo", sent, Authorization=f"Bearer {secret}") == (200, body)


def test_a_full_disk_is_named(server, transactional_db, monkeypatch):
    monkeypatch.setattr(bodies.tempfile, "TemporaryFile", lambda dir: open("/dev/full", "r+b"))  # noqa: SIM115
    token = {"Authorization": f"Bearer {tokens.issue(Token.Kind.NODE).secret}"}
    status, answer = call(server, "POST", "/echo", bytes(limits.SMALL_BODY_BYTES + 1), **token)
    assert (status, b"disk is full" in answer) == (507, True)


def test_a_chunked_body_is_held_to_the_limit(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 10)
    assert call(server, "POST", "/echo", iter([b"x" * 11]))[0] == 413
    assert seen.runs == []


def test_raw_bytes_in_a_query_are_no_server_error(server):
    request = b"GET /echo?name=\xc3\xa9\xff HTTP/1.1\r\nHost: x\r\n\r\n"
    assert status_of(send(server, request)) in (200, 400)


def test_parked_polls_hold_no_thread_and_all_wake_with_their_bodies(server):
    count = 10 * THREADS
    with ThreadPoolExecutor(count) as callers:
        polls = [callers.submit(call, server, "POST", "/poll?wait=60", b"me") for _ in range(count)]
        wait_until(lambda: parked(server) == count)
        assert call(server, "POST", "/echo", b"free") == (200, b"free")
        hub.notify(["other"])
        seen.news = "news"
        hub.notify(["news"])
        assert [poll.result() for poll in polls] == [(200, b"news")] * count
    assert seen.runs.count(b"me") == 2 * count


def test_a_poll_that_times_out_does_not_run_its_view_again(server):
    assert call(server, "GET", "/poll?wait=0.05") == (204, b"")
    assert len(seen.runs) == 1


def test_a_notice_that_comes_while_the_view_runs_is_not_missed(server):
    def change():
        seen.news = "news"
        hub.notify(["news"])

    seen.during_view = change
    assert call(server, "GET", "/poll?wait=600") == (200, b"news")


def test_notices_to_no_purpose_do_not_extend_a_poll(server):
    seen.during_view = lambda: hub.notify(["news"])
    assert call(server, "GET", "/poll?wait=0.2") == (204, b"")
    assert len(seen.runs) < 20


def test_a_poll_is_dropped_when_its_caller_goes(server):
    with send(server, b"GET /poll?wait=600 HTTP/1.1\r\nHost: x\r\n\r\n"):
        wait_until(lambda: parked(server) == 1)
    wait_until(lambda: parked(server) == 0 and not hub._waiters)
    assert len(seen.runs) == 1


def test_polls_end_at_once_when_the_server_stops(server):
    connection = send(server, b"GET /poll?wait=600 HTTP/1.1\r\nHost: x\r\n\r\n")
    wait_until(lambda: parked(server) == 1)
    [waiting] = server.application._parked
    waiting.get_loop().call_soon_threadsafe(server.application.stop_waiting)
    assert status_of(connection) == 204


def test_a_stopping_server_no_longer_times_nodes(server, monkeypatch):
    monkeypatch.setattr("clustermgr.site.background.port_closed", threading.Event())
    monkeypatch.setattr("nodes.clock.tick", lambda: pytest.fail("the clock ticked"))
    server.application.stop_waiting()
    background._tick()


def test_slow_readers_hold_no_thread_and_their_streams_end_when_they_go(server):
    readers = [
        send(server, b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n") for _ in range(2 * THREADS)
    ]
    assert all(reader.recv(12) == b"HTTP/1.1 200" for reader in readers)
    assert call(server, "POST", "/echo", b"free") == (200, b"free")
    for reader in readers:
        reader.close()
    wait_until(lambda: seen.closed_streams == len(readers))
