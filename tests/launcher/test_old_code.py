import pytest

from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres
from tests.release import released

LATER = "INSERT INTO django_migrations (app, name, applied) VALUES ('jobs', '9999_later', now())"
APPLIED = "SELECT count(*) FROM django_migrations"


@pytest.fixture
def start_part(start_cluster):
    def start(cluster, *arguments, url_options="", env=None):
        url = cluster.database_url + url_options
        part = start_cluster.unstarted(env={**(env or {}), "DATABASE_URL": url})
        part.start(*arguments)
        return part

    return start


def test_a_server_and_a_scheduler_stop_when_the_database_is_migrated_past_them(
    start_cluster, start_part
):
    cluster = start_cluster("--no-agent")
    server = start_part(cluster, "server", "--port=0")
    server.wait_for(lambda: "Serving" in server.log)
    cluster.wait_for(lambda: "Leading as" in cluster.log)
    scheduler = cluster.part("scheduler")

    cluster.query(LATER)

    assert server.process.wait(timeout=60) == 1
    assert "has gained the migration jobs.9999_later" in server.log.splitlines()[-1]
    assert "Traceback" not in server.log
    cluster.wait_for(lambda: "The scheduler exited with status 1" in cluster.log)
    assert not scheduler.is_running()


def test_nothing_is_migrated_under_the_first_release_which_then_refuses_to_start(
    start_cluster, start_part
):
    quick_ticks = {"CLUSTERMGR_NODE_TIMEOUT_SECONDS": "5"}
    cluster = released.cluster(start_cluster, "--no-agent")
    cluster.wait_for(lambda: "Leading as" in cluster.log)
    before = cluster.query(APPLIED)

    def migrate():
        return cluster.run("manage", "migrate", "--skip-checks", env=released.TODAY, check=False)

    refused = migrate()
    assert refused.returncode == 1
    for name in ("server", "scheduler"):
        assert f"the {name} on " in refused.stderr
        assert f"(process {cluster.part(name).pid})" in refused.stderr

    with Postgres(Home(cluster.home)).in_use():
        cluster.stop()
        old = released.env() | quick_ticks
        renamed = start_part(
            cluster, "server", "--port=0", url_options="&application_name=lab", env=old
        )
        renamed.wait_for(lambda: "Serving" in renamed.log)
        assert 'a server, which is one of the clients "lab"' in migrate().stderr
        assert cluster.query(APPLIED) == before

        renamed.stop()
        assert migrate().returncode == 0
        too_late = renamed.run("server", "--port=0", check=False)
    assert (too_late.returncode, "written by a newer clustermgr" in too_late.stderr) == (1, True)
