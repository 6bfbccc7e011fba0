import errno
import os
from pathlib import Path

import psycopg
import pytest
from django import db

from clustermgr.core.errors import Refused
from clustermgr.launcher.home import Home
from clustermgr.web import outages


@pytest.fixture
def fill(monkeypatch):
    def every_disk_has(*, blocks=0, inodes=9):
        disk = os.statvfs_result((4096, 4096, 10**6, blocks, blocks, 99, inodes, inodes, 0, 255))
        monkeypatch.setattr(os, "statvfs", lambda path: disk)

    return every_disk_has


@pytest.mark.parametrize("left", [{"blocks": 100}, {"blocks": 10**5, "inodes": 0}])
def test_a_start_that_fails_on_a_full_disk_names_it(fill, left):
    fill(**left)
    home = Home(Path("/proc/not/yet/made"))
    for failure in (OSError(errno.ENOSPC, "No space"), Refused("PostgreSQL could not start.")):
        with pytest.raises(Refused, match="The disk at /proc is full"), home.naming_a_full_disk():
            raise failure


def test_a_full_disk_ends_a_submit_at_once_and_leaves_watchers_waiting(fill):
    away, no_room = db.OperationalError(), db.OperationalError()
    no_room.__cause__ = psycopg.errors.DiskFull()

    fill(blocks=10**5)
    assert outages.explain(away, "POST")[0] == 503
    assert outages.explain(no_room, "POST") == (
        507,
        "The disk of the server's database is full. Tell an administrator.",
    )
    fill()
    for method, status in (("POST", 507), ("GET", 503)):
        answered, message = outages.explain(away, method)
        assert (answered, "holds its state folder, is full" in message) == (status, True)
