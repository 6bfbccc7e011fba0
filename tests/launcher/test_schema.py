import subprocess
import sys
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest
from django.core.management import call_command

from clustermgr.control import database_locks
from clustermgr.core.errors import Unreachable
from clustermgr.core.http import Connection
from clustermgr.launcher.address import Listening
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres
from tests.live import Clusters
from tests.waiting import wait_until

MANAGE = [sys.executable, Path(__file__).parents[2] / "manage.py"]


@pytest.fixture(scope="module")
def migrated():
    """A state folder that only `manage.py migrate` has touched."""
    with Clusters() as clusters:
        cluster = clusters.unstarted()
        subprocess.run([*MANAGE, "migrate", "-v0"], env=cluster.env, check=True)
        assert cluster.part("postgres") is None
        with Postgres(Home(cluster.home)).in_use():
            yield cluster


def test_a_migration_waits_its_turn_and_follows_a_backup(migrated):
    migrated.query(
        "DROP TABLE django_session; DELETE FROM django_migrations WHERE app = 'sessions'"
    )
    with psycopg.connect(migrated.database_url) as other:
        other.execute(
            "SELECT pg_advisory_lock(%s, %s)", [database_locks.OURS, database_locks.MIGRATIONS]
        )
        migrated.start("manage", "migrate")
        wait_until(lambda: migrated.query("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert migrated.process.wait(timeout=120) == 0

    assert migrated.query("SELECT count(*) FROM django_session") == [(0,)]
    [backup] = (migrated.home / "backups").iterdir()
    with zipfile.ZipFile(backup) as archive:
        before = archive.read("database.sql")
    assert b"jobs_application" in before
    assert b"CREATE TABLE public.django_session" not in before


def test_code_older_than_its_database_stops_and_touches_nothing(migrated):
    later = (
        "INSERT INTO django_migrations (app, name, applied) VALUES ('jobs', '9999_later', now())"
    )
    migrated.query(later)
    result = migrated.run("up", "--port=0", check=False)
    migrated.query("DELETE FROM django_migrations WHERE name = '9999_later'")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "written by a newer clustermgr" in result.stderr
    assert migrated.query("SELECT count(*) FROM auth_user") == [(0,)]
    assert not (migrated.home / "client.toml").exists()


def test_runserver_serves_pages_and_static_files_with_no_other_step(migrated):
    with Listening(port=0).bind() as free:
        port = free.getsockname()[1]
    migrated.start("manage", "runserver", "--noreload", port)
    with closing(Connection(f"http://127.0.0.1:{port}")) as link:

        def status_of(path):
            with suppress(Unreachable):
                return link.request("GET", path)[0]

        assert migrated.wait_for(lambda: status_of("/healthz")) == 200
        assert status_of("/static/admin/css/base.css") == 200
    migrated.stop()


@pytest.mark.django_db
def test_the_migrations_match_the_models():
    call_command("makemigrations", "--check", "--dry-run")


def test_a_database_that_goes_away_under_a_command_is_named_with_no_traceback(live):
    end = "connection.cursor().execute('SELECT pg_terminate_backend(pg_backend_pid())')"
    program = f"from django.db import connection; {end}"
    done = live.run("manage", "shell", "--no-imports", "-c", program, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "The database failed: terminating connection" in done.stderr


def test_a_stop_signal_that_lands_in_a_finalizer_still_stops_the_command(live):
    program = """
import signal, threading, weakref
from clustermgr.launcher import django_project
with django_project.entered():
    watch = weakref.ref(threading.Event(), lambda _: signal.raise_signal(signal.SIGTERM))
    threading.Event().wait(30)
"""
    done = subprocess.run([sys.executable, "-c", program], env=live.env, capture_output=True)
    assert (done.returncode, done.stderr) == (143, b"")
