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


def test_heartbeats_slow_down_on_large_clusters_up_to_a_minute():
    assert [clock.heartbeat_seconds(nodes) for nodes in (1, 2000, 10_000)] == [15, 40, 60]
