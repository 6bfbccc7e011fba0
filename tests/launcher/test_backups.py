import json
import resource
import shutil
import subprocess
import zipfile

import psycopg
import pytest

from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres
from tests.live import CLUSTERMGR, Clusters
from tests.waiting import wait_until


@pytest.fixture(scope="module")
def backup(live, tmp_path_factory):
    """Of the running shared cluster, with a job that left output and a file. Also that job's id."""
    folder = tmp_path_factory.mktemp("backup")
    (folder / "input").write_text("sent along\n")
    job = live.run("run", "--terse", "--send", "input", "--", "cat", "input", cwd=folder)
    live.run("wait", job.stdout.strip())
    live.run("backup", folder / "backup.zip")
    return folder / "backup.zip", job.stdout.strip()


@pytest.fixture
def outside_database(postgres):
    with psycopg.connect(postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE outside")
        yield postgres.url.replace("/clustermgr?", "/outside?")
        admin.execute("DROP DATABASE outside WITH (FORCE)")


def rewritten(backup, path, name, change):
    with zipfile.ZipFile(backup) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return path


def test_a_backup_comes_back_into_an_outside_postgresql(live, backup, outside_database):
    path, job = backup
    assert path.stat().st_mode & 0o777 == 0o600
    with Clusters() as clusters:
        copy = clusters.unstarted("--no-agent", env={"DATABASE_URL": outside_database})
        broken = rewritten(
            path, copy.home.with_suffix(".zip"), "database.sql", lambda sql: sql + b"?;"
        )
        assert "syntax error" in copy.run("restore", broken, check=False).stderr

        copy.run("restore", path)  # which shows that the failed one left nothing
        assert "not empty" in copy.run("restore", path, check=False).stderr
        copy.up()
        as_before = {"CLUSTERMGR_TOKEN": live.token}
        assert copy.run("logs", f"{job}.0", env=as_before).stdout == "sent along\n"
        assert (copy.home / "secret").read_text() == (live.home / "secret").read_text()
        files = [file for file in (copy.home / "storage").rglob("*") if file.is_file()]
        assert b"sent along\n" in [file.read_bytes() for file in files]
        assert not (copy.home / "postgresql").exists()
        nightly = shutil.copy(path, copy.home.with_suffix(".zip"))
        assert "in place of" in copy.run("backup", nightly).stderr


def test_a_restore_into_an_outside_postgresql_spares_another_clusters_secrets(
    backup, outside_database, start_cluster
):
    other = start_cluster("--no-agent")
    other.run("backup", own := other.home.with_suffix(".zip"))
    other.stop()
    secret, outside = (other.home / "secret").read_text(), {"DATABASE_URL": outside_database}

    refused = other.run("restore", backup[0], env=outside, check=False)

    assert "another cluster's secrets" in refused.stderr
    assert (other.home / "secret").read_text() == secret
    assert "Restored" in other.run("restore", own, env=outside).stderr


def test_after_a_restore_each_node_keeps_only_the_work_that_both_sides_know(
    start_cluster, start_long_job, tmp_path
):
    old = start_cluster("--no-agent")
    old.add_agent("--cpus=3")
    confirmed, unconfirmed = start_long_job(old, "confirmed"), start_long_job(old, "unconfirmed")
    old.run("backup", tmp_path / "backup.zip")
    [(epoch,)] = old.query("SELECT epoch FROM nodes_installation")
    old.run("rm", unconfirmed.id)
    old.run("wait", unconfirmed.id, check=False)
    forgotten = start_long_job(old, "forgotten")
    [(last_container,)] = old.query("SELECT max(id) FROM jobs_container")
    old.stop()

    new = start_cluster.unstarted("--no-agent")
    new.run("restore", tmp_path / "backup.zip")
    new.port = old.port
    new.up()
    wait_until(lambda: not forgotten.is_running and len(unconfirmed.starts) == 2)
    confirmed.end(), unconfirmed.end()
    new.run("wait", confirmed.id, unconfirmed.id)

    assert len(confirmed.starts) == 1
    endings = new.query("SELECT ending FROM jobs_attempt ORDER BY id")
    assert [ending.lower() for (ending,) in endings] == ["exited", "lost", "exited"]
    assert new.query("SELECT epoch FROM nodes_installation") != [(epoch,)]
    assert new.query("SELECT max(id) FROM jobs_container")[0][0] > last_container
    assert int(new.run("run", "--terse", "--", "true").stdout) > int(forgotten.id)


def from_the_future(manifest):
    return json.dumps({**json.loads(manifest), "migrations": [["jobs", "9999_later"]]})


def test_a_damaged_or_newer_backup_is_refused_before_a_database_is_made(backup, start_cluster):
    empty, whole = start_cluster.unstarted(), backup[0].read_bytes()
    path, middle = empty.home.with_suffix(".zip"), len(whole) // 2
    for damaged in (whole[:middle], whole[:200] + bytes(200) + whole[400:middle] + whole[middle:]):
        path.write_bytes(damaged)
        result = empty.run("restore", path, check=False)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "not a whole clustermgr backup" in result.stderr
    rewritten(backup[0], path, "manifest.json", from_the_future)
    assert "newer clustermgr" in empty.run("restore", path, check=False).stderr
    assert Postgres(Home(empty.home)).major is None


def test_a_folder_with_no_cluster_is_not_backed_up_as_an_empty_one(start_cluster):
    result = start_cluster.unstarted().run("backup", "backup.zip", check=False)
    assert result.returncode == 1
    assert "no cluster to back up" in result.stderr


def taken_at(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("manifest.json"))["taken_at"]


def test_a_nightly_job_may_use_one_name(live, tmp_path):
    path = tmp_path / "nightly.zip"
    path.touch()
    assert "in place of" not in live.run("backup", path).stderr
    first = taken_at(path)

    assert "in place of the backup of" in live.run("backup", path).stderr
    assert taken_at(path) > first
    assert list(tmp_path.iterdir()) == [path]


def test_a_backup_replaces_no_other_file(live, tmp_path):
    (tmp_path / "thesis.tex").write_text("Three years of work\n")
    (tmp_path / "link.zip").symlink_to("thesis.tex")
    with zipfile.ZipFile(tmp_path / "extension.zip", "w") as archive:
        archive.writestr("manifest.json", '{"version": "1.0"}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for path in before:
        result = live.run("backup", path, check=False)
        assert result.returncode == 2
        assert "is not a clustermgr backup" in result.stderr

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_cluster_begun_afresh_does_not_replace_the_lost_ones_backup(
    backup, start_cluster, tmp_path
):
    path = shutil.copy(backup[0], tmp_path / "nightly.zip")
    result = start_cluster("--no-agent").run("backup", path, check=False)
    assert result.returncode == 2
    assert "backup of another cluster" in result.stderr
    assert path.read_bytes() == backup[0].read_bytes()


def start_backup(cluster, path, **options):
    command = [*CLUSTERMGR, "backup", path]
    return subprocess.Popen(command, env=cluster.env, stderr=subprocess.PIPE, text=True, **options)


def test_a_backup_with_no_room_leaves_the_last_good_one(live, backup, tmp_path):
    path = shutil.copy(backup[0], tmp_path / "nightly.zip")
    process = start_backup(
        live, path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    )
    assert f"Could not save {path}: File too large." in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert path.read_bytes() == backup[0].read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_what_happens_during_a_backup_costs_no_file(start_cluster, tmp_path):
    cluster, path = start_cluster("--no-agent"), tmp_path / "nightly.zip"
    dumps = "FROM pg_stat_activity WHERE application_name = 'pg_dump' AND wait_event_type = 'Lock'"

    def complaint_after(mishap):
        with psycopg.connect(cluster.database_url) as obstacle:
            obstacle.execute("LOCK accounts_loginfailure")
            process = start_backup(cluster, path)
            wait_until(lambda: cluster.query(f"SELECT 1 {dumps}"))
            mishap()
        return process.communicate(timeout=60)[1]

    assert "is not a clustermgr backup" in complaint_after(lambda: path.write_text("notes"))
    assert path.read_text() == "notes"

    path.unlink()
    cluster.run("backup", path)
    good = path.read_bytes()
    cut_off = f"SELECT pg_terminate_backend(pid) {dumps}"
    assert "pg_dump failed" in complaint_after(lambda: cluster.query(cut_off))
    assert path.read_bytes() == good
    assert list(tmp_path.iterdir()) == [path]
