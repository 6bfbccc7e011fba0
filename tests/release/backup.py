"""Each release's backup, kept unpacked in backups/VERSION with what the API said about it."""

import hashlib
import json
import re
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile

from clustermgr.client.connection import Connection
from clustermgr.core.errors import Unreachable
from clustermgr.core.version import VERSION
from tests.release.pins import refuse_to_overwrite

BACKUPS = Path(__file__).with_name("backups")
ANSWERS = "answers.jsonl"
# These open the backups, and nothing else.
ADMIN_TOKEN, READ_ONLY_TOKEN, REVOKED_TOKEN = "cm_admin", "cm_read_only", "cm_revoked"
PASSWORD = "the password of alice"
CHECKPOINT = b"epoch 3\n"  # small enough to be kept in the database

LISTS = ("job-clusters", "applications", "attempts", "containers", "events")
LISTS += ("nodes", "labels", "queues", "users", "tokens", "schedules")
LISTS += ("notifications/addresses", "notifications/messages")
# What moves with the clock, or with the restore itself.
UNSTEADY = {"last_used_at", "state_since", "since", "until"}


@contextmanager
def restored(folder, clusters):
    """A server alone, so that nothing is placed or pruned while the backup is being read."""
    cluster = clusters.unstarted()
    path = cluster.home.with_suffix(".zip")
    with ZipFile(path, "w") as archive:
        for entry in folder.rglob("*"):  # folders too, as when a person zips one up again
            archive.write(entry, entry.relative_to(folder))
    cluster.run("restore", path)
    cluster.start("server", "--port=0")
    url = cluster.wait_for(lambda: re.search(r"Serving (\S+)\.\n", cluster.log))[1]
    api = Connection(url, ADMIN_TOKEN)

    def answers():
        with suppress(Unreachable):
            return api.get("users/me/")

    cluster.wait_for(answers)
    with closing(api.link):
        yield api


def read(api, path):
    if path.rstrip("/") in LISTS:
        return list(api.listing(path))
    status, body = api.link.request("GET", f"/api/v1/{path}")
    assert status == 200, (path, body)
    is_raw = path.startswith("files/") or "/text/" in path
    return body.decode("latin-1") if is_raw else json.loads(body)


def _paths(api):
    yield from (f"{name}/" for name in LISTS)
    for cluster in read(api, "job-clusters/"):
        parts = ("spec", "events", "results")
        yield from (f"job-clusters/{cluster['id']}/{part}/" for part in parts)
    for job in read(api, "applications/"):
        yield f"applications/{job['id']}/spec/"
        for stream in ("stdout", "stderr") if job["attempt_count"] else ():
            yield f"applications/{job['id']}/output/text/?stream={stream}"
    yield from ("dags/10/", "schedules/1/runs/", "tunnels/9.0/", "figures/11.0/")
    yield from ("queues/settings/", "queues/ml/rules/", "notifications/messages/default/")
    yield f"files/{hashlib.sha256(CHECKPOINT).hexdigest()}/"
    yield from (f"files/{file.name}/" for file in sorted(BACKUPS.glob(f"{VERSION}/storage/*/*")))
    # Only this queue's jobs have all ended, so only its usage stands still.
    yield "usage/?by=user&by=queue&queue=ml&since=2000-01-01T00:00:00Z"


def _steady(value):
    if isinstance(value, dict):
        return {key: _steady(inner) for key, inner in value.items() if key not in UNSTEADY}
    return [_steady(inner) for inner in value] if isinstance(value, list) else value


def _unpack(path, folder):
    with ZipFile(path) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name != "secret"])
    dump = folder / "database.sql"
    # pg_dump's comments name its build, and older releases of psql lack its \restrict.
    noise = re.compile(r"^(--.*|\\(un)?restrict .*|)\n", re.MULTILINE)
    dump.write_text(noise.sub("", dump.read_text()))


def write(folder):
    refuse_to_overwrite(folder)
    from clustermgr.launcher import backups, schema
    from clustermgr.launcher.postgres import Postgres
    from tests.live import HOME, Clusters
    from tests.release.history import play

    with tempfile.TemporaryDirectory() as scratch, Postgres(HOME).in_use():
        schema.migrate()
        play()
        backups.back_up(Path(scratch, "backup.zip"))
        _unpack(Path(scratch, "backup.zip"), folder)
    with Clusters() as clusters, restored(folder, clusters) as api:
        lines = [json.dumps([path, _steady(read(api, path))]) for path in _paths(api)]
    (folder / ANSWERS).write_text("\n".join(lines) + "\n")
