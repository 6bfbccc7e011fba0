import os
import socket

import psycopg
import pytest

from clustermgr.core import sharing
from clustermgr.core.errors import Refused
from clustermgr.launcher import home as homes
from clustermgr.launcher import programs
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres
from tests.waiting import wait_until


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Below a closed folder, at an awkward path that is too long for a socket."""
    closed = tmp_path_factory.mktemp("closed")
    closed.chmod(0o700)
    postgres = Postgres(Home(closed / ("a long, {odd} name é %20 " * 5).strip()), durable=False)
    umask = os.umask(0o077)
    try:
        with postgres.in_use():
            query(postgres, "CREATE TABLE kept AS SELECT 1 AS one")
    finally:
        os.umask(umask)
    return postgres


def query(postgres, statement):
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_it_is_closed_to_the_network_and_to_other_accounts_and_is_never_root(private):
    with private.in_use():
        assert private.process().uids().effective != 0
        assert private.process().net_connections("tcp") == []
    for folder in (private.folder, private.home.path, private.home.path.parent):
        assert folder.stat().st_mode & 0o777 == 0o700


def test_it_stops_with_its_last_user(private):
    with Postgres(private.home).in_use():
        with private.in_use():
            pass
        assert query(private, "SELECT one FROM kept") == [(1,)]
    assert private.process() is None


def test_it_starts_again_after_being_killed_in_the_middle_of_a_query(private):
    with private.in_use():
        busy = psycopg.connect(private.url)
        busy.pgconn.send_query(b"SET statement_timeout = '60s'; SELECT pg_sleep(60)")
        private.process().kill()  # which leaves a zombie, and a lock file that names it
        wait_until(lambda: private.process() is None)
        private.start()
        busy.close()
        assert query(private, "SELECT one FROM kept") == [(1,)]


def test_data_of_another_major_version_is_left_untouched(tmp_path):
    postgres = Postgres(Home(tmp_path))
    postgres.data.mkdir(parents=True)
    (postgres.data / "PG_VERSION").write_text("99\n")
    with pytest.raises(Refused, match="Install PostgreSQL 99 again"), postgres.in_use():
        pass
    assert [path.name for path in postgres.folder.rglob("*")] == ["data", "PG_VERSION"]


def test_a_network_file_system_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "mounts", lambda: {str(tmp_path): "nas:/home on /home"})
    with pytest.raises(Refused, match="nas:/home"), Postgres(Home(tmp_path / "state")).in_use():
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("home_is_on_nfs", [False, True])
def test_the_default_state_folder_is_this_hosts_and_local(tmp_path, monkeypatch, home_is_on_nfs):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(homes, "LOCAL_DISK", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    monkeypatch.setattr(homes, "_check_owner", lambda *_: None)
    mounts = {str(tmp_path / "home"): "nas:/home on /home" if home_is_on_nfs else None}
    monkeypatch.setattr(sharing, "mounts", lambda: mounts)
    usual = tmp_path / "home" / "clustermgr" / socket.gethostname()
    assert homes.default_path() == (tmp_path / "clustermgr-1234" if home_is_on_nfs else usual)


def test_another_accounts_state_folder_is_refused(tmp_path, monkeypatch):
    Home(tmp_path).lock("up")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(Refused, match="belongs to another account"):
        Home(tmp_path).lock("up")


def test_a_machine_with_no_postgresql_and_no_installer_is_told_the_ways_out(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "installed", lambda home: [])
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    with pytest.raises(Refused, match=r"apt install postgresql.*py-rattler.*DATABASE_URL"):
        programs.newest(Home(tmp_path))


def test_a_named_folder_without_the_programs_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERMGR_POSTGRES_BIN", str(tmp_path))
    with pytest.raises(Refused, match="CLUSTERMGR_POSTGRES_BIN"):
        programs.newest(Home(tmp_path))
