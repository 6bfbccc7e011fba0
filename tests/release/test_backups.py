"""What a release stored opens, whole, in this one."""

import getpass
import json
import os
from urllib.parse import urlsplit

import pytest

from clustermgr.client.connection import Connection
from clustermgr.core.errors import Forbidden
from tests.live import Clusters
from tests.release import backup
from tests.release.pins import PINNED
from tests.waiting import wait_until

FOLDERS = [backup.BACKUPS / version for version in PINNED]


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def clusters(folder):
    with Clusters() as made:
        yield made


@pytest.fixture(scope="module")
def api(folder, clusters):
    with backup.restored(folder, clusters) as connection:
        yield connection


def as_far_as(known, answer):
    """The answer without the fields that were added since `known` was recorded."""
    if isinstance(known, dict) and isinstance(answer, dict):
        if known.get("state") == "RUNNING" and "run_seconds" in known:  # it moves with the clock
            assert answer["run_seconds"] >= 0
            answer = answer | {"run_seconds": known["run_seconds"]}
        return {key: as_far_as(known[key], answer[key]) for key in answer if key in known}
    if isinstance(known, list) and isinstance(answer, list) and len(known) == len(answer):
        return [as_far_as(*pair) for pair in zip(known, answer, strict=True)]
    return answer


def test_a_released_backup_is_never_written_again(tmp_path):
    (tmp_path / "database.sql").write_text("as released")

    with pytest.raises(SystemExit, match="stays as it is"):
        backup.write(tmp_path)

    assert (tmp_path / "database.sql").read_text() == "as released"


def test_an_old_backup_reads_as_it_did_and_its_jobs_run(folder, clusters, api):
    for line in (folder / backup.ANSWERS).read_text().splitlines():
        path, known = json.loads(line)
        assert as_far_as(known, backup.read(api, path)) == known, path

    jobs = backup.read(api, "applications/")
    for job in jobs:
        assert api.get(f"applications/{job['id']}/why/")["text"]
    for action, status in (("release", "HELD"), ("retry", "FAILED")):
        ids = [job["id"] for job in jobs if job["status"] == status]
        assert api.post(f"applications/{action}/", {"ids": ids})["changed"] == len(ids) > 0
    newest = max(job["cluster"] for job in jobs)
    assert api.post("job-clusters/", {"command": ["true"], "queue": "ml"})["id"] > newest

    [head] = clusters.made
    head.stop()
    head.arguments, head.port = ["--no-agent"], urlsplit(api.url).port
    account = getpass.getuser() if os.geteuid() else "nobody"
    head.up().add_agent("--cpus=8", "--shared-account", account)

    def end_of(job):
        return wait_until(lambda: (now := api.get(f"applications/{job}/"))["ended_at"] and now)

    held = [end_of("7.0"), end_of("7.1")]
    assert [(job["status"], job["exit_code"]) for job in held] == [("COMPLETED", 0)] * 2
    assert "train" in end_of("1.3")["diagnostics"]  # no node has its program


def test_old_passwords_and_tokens_keep_exactly_their_rights(api):
    login = {"username": "alice", "password": backup.PASSWORD}
    assert Connection(api.url).post("login/", login)["user"] == "alice"
    reader = Connection(api.url, backup.READ_ONLY_TOKEN)
    assert reader.get("users/me/")["username"] == "alice"
    with pytest.raises(Forbidden, match="read"):
        reader.post("job-clusters/", {"command": ["true"]})
    with pytest.raises(Forbidden, match="revoked"):
        Connection(api.url, backup.REVOKED_TOKEN).get("users/me/")
