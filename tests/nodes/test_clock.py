from datetime import timedelta

import pytest
from django.utils import timezone

from nodes import clock
from nodes.models import Installation


def tick_after(seconds):
    before = Installation.load().listening_seconds
    Installation.objects.update(listened_at=timezone.now() - timedelta(seconds=seconds))
    clock.tick()
    return Installation.load().listening_seconds - before


@pytest.mark.django_db
def test_the_clock_stands_still_while_no_server_listens():
    assert tick_after(1) >= 1
    assert tick_after(3600) == 0


@pytest.mark.django_db
def test_servers_whose_clocks_disagree_wind_the_same_clock(monkeypatch):
    tick_after(0)
    before, started, true_now = Installation.load(), clock.now(), timezone.now
    for ahead in (60, 0, -60, 0, 60):
        moment = true_now() + timedelta(seconds=ahead)
        monkeypatch.setattr(timezone, "now", lambda moment=moment: moment)
        clock.tick()
    after = Installation.load()
    assert after.listening_since == before.listening_since
    assert started < after.listened_at < clock.now()
    passed = (after.listened_at - before.listened_at).total_seconds()
    assert after.listening_seconds - before.listening_seconds == pytest.approx(passed)


def test_heartbeats_slow_down_on_large_clusters_to_just_under_a_minute():
    assert [clock.heartbeat_seconds(nodes) for nodes in (1, 2000, 10_000)] == [15, 40, 55]
