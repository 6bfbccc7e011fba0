import hashlib
import io
import os
from datetime import timedelta

import psycopg
import pytest
from django.core.files.storage import default_storage
from django.db import connection
from django.utils import timezone

from clustermgr.accounts import tokens
from clustermgr.accounts.models import Token
from clustermgr.control import actions, database_locks, retention
from clustermgr.core.messages import ResultFile
from jobs import files
from jobs.models import (
    Application,
    Attempt,
    Container,
    Event,
    JobCluster,
    JobGroup,
    OutputChunk,
    Result,
    StoredFile,
    Usage,
)
from tests.pool import whole


@pytest.fixture(autouse=True)
def _storage(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


def days_ago(days):
    return timezone.now() - timedelta(days=days)


def ended(pool, days, *, exit_code=0, output=b"", results=(), **fields):
    """A job cluster that ran, and ended that many days ago."""
    agent = pool.agents.get("n1") or pool.add_node(cpus=8)
    cluster = pool.submit(**fields)
    pool.schedule()
    for job in cluster.jobs.all():
        if output:
            agent.write(job, output)
        started = timezone.now().timestamp() - 60
        agent.end(job, exit_code, results=list(results), started_at=started)
    JobCluster.objects.filter(pk=cluster.pk).update(ended_at=days_ago(days))
    return cluster


def stored(content, days):
    digest = hashlib.sha256(content).hexdigest()
    files.store(digest, io.BytesIO(content))
    StoredFile.objects.filter(pk=digest).update(uploaded_at=days_ago(days))
    return digest


def is_on_disk(digest):
    return default_storage.exists(files.storage_name(digest))


def prune():
    list(retention.prune())
    connection.check_constraints()
    return list(JobCluster.objects.order_by("pk"))


def test_an_old_job_cluster_goes_with_all_it_left_but_its_usage(pool, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_PER_STEP", 2)
    monkeypatch.setattr(retention, "BYTES_PER_STEP", 1)
    digest = stored(b"result", days=91)
    ended(pool, 91, count=5, output=b"hello", results=[ResultFile("out", digest)])
    usage = list(Usage.objects.values())
    assert (Result.objects.count(), OutputChunk.objects.count(), len(usage) > 0) == (5, 5, True)

    assert prune() == []
    for model in (JobGroup, Application, Attempt, Container, Event, OutputChunk, StoredFile):
        assert not model.objects.exists(), model
    assert not is_on_disk(digest)
    assert list(Usage.objects.values()) == usage


def test_recent_and_live_job_clusters_stay(pool):
    recent = ended(pool, 89, output=b"hello")
    held = pool.submit(hold=True)
    JobCluster.objects.update(submitted_at=days_ago(1000))
    assert prune() == [recent, held]
    assert OutputChunk.objects.count() == 1


def test_zero_days_keeps_jobs_for_ever(pool, settings):
    settings.RETENTION_DAYS = 0
    ancient = ended(pool, 10_000)
    assert prune() == [ancient]


def test_a_failure_that_holds_another_job_back_stays_until_that_job_has_ended(pool):
    failed = ended(pool, 100, exit_code=1)
    waiting = pool.submit(after=[failed.pk])
    assert prune() == [failed, waiting]
    pool.schedule()
    assert waiting.jobs.get().state == "SUBMITTED"

    actions.remove(whole(waiting), pool.alice)
    assert prune() == [waiting]


def test_a_job_cluster_that_is_retried_during_a_round_is_left_whole(pool):
    ended(pool, 101)
    second = ended(pool, 100, exit_code=1, count=2)
    steps = retention.prune()
    next(steps)
    actions.retry(whole(second), pool.alice)
    list(steps)
    assert list(JobCluster.objects.all()) == [second]
    assert second.jobs.count() == 2


def test_a_round_that_is_cut_short_is_finished_by_the_next(pool, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_PER_STEP", 2)
    cluster = ended(pool, 100, count=5, exit_code=1)
    next(retention.prune())
    cluster.refresh_from_db()
    assert (cluster.jobs.count(), cluster.failed_count) == (3, 5)
    assert prune() == []


def test_too_many_jobs_go_oldest_first_but_never_todays(pool, settings):
    newer, _, today = ended(pool, 2, count=2), ended(pool, 3, count=2), ended(pool, 0.5, count=2)
    settings.RETENTION_JOBS = 4
    assert prune() == [newer, today]
    settings.RETENTION_JOBS = 1
    assert prune() == [today]


def test_too_many_bytes_go_oldest_first_and_only_as_far_as_needed(pool, settings):
    settings.RETENTION_MIB = 1
    noise = hashlib.shake_128(b"does not compress").digest(400_000)
    ended(pool, 5, output=noise)
    ended(pool, 4, results=[ResultFile("out", stored(noise, days=4))])
    kept = [ended(pool, 3, output=noise), ended(pool, 2, output=noise)]
    assert prune() == kept


def test_a_file_stays_while_it_is_fresh_or_any_job_cluster_uses_it(pool):
    unused, fresh, shared = stored(b"a", days=2), stored(b"b", days=0.5), stored(b"c", days=200)
    ended(pool, 100).files.add(shared)
    ended(pool, 1).files.add(shared)
    prune()
    assert set(StoredFile.objects.values_list("pk", flat=True)) == {fresh, shared}
    assert [is_on_disk(digest) for digest in (unused, fresh, shared)] == [False, True, True]
    assert retention.disk_use().storage_bytes == 2


def test_an_upload_that_a_killed_server_left_goes(db, settings):
    left, arriving = (settings.FILE_UPLOAD_TEMP_DIR / name for name in ("left", "arriving"))
    left.touch()
    arriving.touch()
    os.utime(left, (0, 0))
    prune()
    assert (left.exists(), arriving.exists()) == (False, True)


def test_no_file_goes_while_a_backup_is_being_written(pool):
    digest = stored(b"a", days=2)
    with psycopg.connect(**connection.get_connection_params()) as backup:
        backup.execute(
            "SELECT pg_advisory_lock(%s, %s)", [database_locks.OURS, database_locks.STORED_FILES]
        )
        prune()
        assert is_on_disk(digest)
        backup.execute("SELECT pg_advisory_unlock_all()")
    prune()
    assert not is_on_disk(digest)


def test_spent_one_time_tokens_go_and_users_tokens_stay(pool):
    tokens.issue(Token.Kind.JOIN, lifetime=timedelta(days=-2))
    unused = tokens.issue(Token.Kind.LINK, pool.alice, lifetime=timedelta(days=1)).token
    expired = tokens.issue(user=pool.alice, lifetime=timedelta(days=-2)).token
    prune()
    assert set(Token.objects.all()) == {unused, expired}


def test_the_chore_prunes_over_several_calls(pool, monkeypatch):
    monkeypatch.setattr(retention, "CHORE_SECONDS", -1)
    ended(pool, 101), ended(pool, 100)
    _, chore = retention.chore()
    counts = []
    for _ in range(4):
        chore()
        counts.append(JobCluster.objects.count())
    assert counts == [2, 1, 0, 0]


def test_a_user_near_a_quota_loses_only_their_oldest_job_clusters_that_take_that_room(
    pool, settings
):
    silent = ended(pool, 9)
    bobs = ended(pool, 8, output=b"x" * 400_000, owner=pool.user("bob"))
    _oldest, older, today = (ended(pool, days, output=b"x" * 340_000) for days in (7, 6, 0))
    settings.OUTPUT_QUOTA_MIB, settings.RETENTION_MIB = 1, 0
    assert len(prune()) == 5
    settings.RETENTION_MIB = 1024
    assert prune() == [silent, bobs, older, today]
