from types import SimpleNamespace

import pytest
from django.contrib.admin import autodiscover
from django.test import Client

from clustermgr.core.states import Stream
from jobs.output import latest_container
from jobs.selection import yarn_id
from nodes.models import Installation
from tests.pages.browser import browser, login, open_page, submit  # noqa: F401

autodiscover()  # as the first request would


@pytest.fixture
def as_user():
    def log_in(user):
        client = Client()
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def alice(pool, as_user):
    return as_user(pool.alice)


@pytest.fixture
def bob(pool, as_user):
    return as_user(pool.user("bob"))


@pytest.fixture
def admin(pool, as_user):
    return as_user(pool.admin)


@pytest.fixture
def work(pool):
    """Alice's jobs on one node: one failed, one running and one waiting, full of secrets."""
    agent = pool.add_node("n1", cpus=1, gpus=1)
    cluster = pool.submit(
        "/bin/secret-command",
        name="sweep",
        gpus=1,  # so that the third is never sent ahead as a standby
        env={"KEY": "secret-environment"},
        variables=["rate"],
        items=[["secret-value"]] * 3,
    )
    failed, running, waiting = cluster.jobs.order_by("index")
    pool.schedule()
    agent.write(failed, b"secret-error\n", Stream.STDERR)
    pool.finish(failed, 3)
    pool.schedule()
    agent.write(running, b"secret-output\n")
    pool.schedule()
    stamp, container = Installation.load().stamp, latest_container(running)
    attempt_id, container_id = yarn_id(container.attempt, stamp), yarn_id(container, stamp)
    return SimpleNamespace(
        agent=agent,
        cluster=cluster,
        failed=failed,
        running=running,
        waiting=waiting,
        application_id=yarn_id(running, stamp),
        attempt_id=attempt_id,
        container_id=container_id,
        pages={
            "applications": "/cluster",
            "about": "/cluster/cluster",
            "failed": f"/cluster/app/{failed}",
            "running": f"/cluster/app/{running}",
            "waiting": f"/cluster/app/{waiting}",
            "attempt": f"/cluster/appattempt/{attempt_id}",
            "container": f"/cluster/container/{container_id}",
            "job clusters": "/cluster/job-clusters",
            "job cluster": f"/cluster/job-clusters/{cluster.pk}",
            "nodes": "/cluster/nodes",
            "node": "/cluster/node/n1",
            "labels": "/cluster/nodelabels",
            "scheduler": "/cluster/scheduler",
            "queue": "/cluster/queue/default",
            "usage": "/cluster/usage",
            "submit": "/cluster/submit",
        },
    )
