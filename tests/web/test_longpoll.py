import threading

from django.http import HttpResponse

from clustermgr import wsgi
from clustermgr.site import background
from clustermgr.web import longpoll
from clustermgr.web.longpoll import Hub


def is_woken(hub, topic, since, then=lambda: None):
    woken = threading.Event()
    with hub.watching((topic,), since, woken.set):
        then()
    return woken.is_set()


def test_only_a_later_notice_of_its_own_topic_wakes_a_waiter():
    hub = Hub()
    hub.notify(["a"])
    since = hub.last_notice
    assert not is_woken(hub, "a", since, lambda: hub.notify(["b"]))
    assert is_woken(hub, "a", since, lambda: hub.notify(["b", "a"]))
    assert is_woken(hub, "a", since)


def test_notices_that_may_have_been_lost_wake_everyone():
    hub = Hub()
    assert is_woken(hub, "a", 0, hub.notify_all)
    assert is_woken(hub, "b", 0)
    assert not is_woken(hub, "b", hub.last_notice)


def test_forgetting_old_notices_bounds_memory_and_misses_none(monkeypatch):
    monkeypatch.setattr(longpoll, "_TOPICS_REMEMBERED", 10)
    hub = Hub()
    for number in range(100):
        hub.notify([str(number)])
    assert len(hub._notified) <= 11
    assert is_woken(hub, "0", 0)


def test_under_plain_wsgi_a_poll_blocks_until_its_notice(monkeypatch, rf, transactional_db):
    monkeypatch.setattr(background, "start", lambda: None)
    bodies, statuses = [], []

    def handler(environ, start_response):
        bodies.append(environ["wsgi.input"].read())
        response = HttpResponse(status=204) if len(bodies) == 1 else HttpResponse(b"the news")
        if len(bodies) == 1:
            request = rf.get("/")
            request.META = environ
            longpoll.wait(request, ["news"], 60)
            threading.Thread(target=longpoll.hub.notify, args=(["news"],)).start()
        start_response(str(response.status_code), [])
        return response

    monkeypatch.setattr(wsgi.asgi.application, "_handler", handler)
    environ = rf.post("/", b"me", content_type="text/plain").environ
    answer = b"".join(wsgi.application(environ, lambda status, *_: statuses.append(status)))
    assert (bodies, statuses, answer) == ([b"me", b"me"], ["200 OK"], b"the news")
