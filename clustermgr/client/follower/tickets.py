"""What this machine remembers of the job clusters that were submitted from it.

    following/12/STAMP.json             where job cluster 12's files belong
    following/12/STAMP.progress         how far they have been delivered
    following/watched/ACCOUNT/12-STAMP  an empty file for each one that the follower is to watch

The stamp is the time of submission, which tells apart the clusters 12 of different servers.
"""

import hashlib
import os
import shutil
import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from clustermgr.client.connection import Connection
from clustermgr.core import locks
from clustermgr.core.placeholders import fill, placeholder
from clustermgr.core.specs import Change, JobSpec, Submission, changed, filled

KEEP_SECONDS = 180 * 86400
_KEPT_FIELDS = ("folder", "stdout", "stderr", "log", "output_remaps", "nodes")


def root() -> Path:
    if home := os.environ.get("CLUSTERMGR_HOME"):
        return Path(home).expanduser().absolute() / "following"
    import platformdirs  # late: every command pays for what this module imports

    return platformdirs.user_state_path("clustermgr") / "following"


def live_folder(connection: Connection) -> Path:
    account = hashlib.sha256(f"{connection.url} {connection.token}".encode()).hexdigest()[:16]
    # Not "live": a follower of 1.0.0 may still watch that, and tells no server what has arrived.
    return root() / "watched" / account


def may_exist(cluster_id: int) -> bool:
    return (root() / str(cluster_id)).is_dir()


@contextmanager
def locked(cluster_id: int) -> Iterator[None]:
    folder = root() / str(cluster_id)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    with locks.holding(folder / "lock"):
        yield


def forget_old() -> None:
    for folder in root().glob("[0-9]*"):
        if folder.stat().st_mtime < time.time() - KEEP_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def parents_of(submission: Submission) -> list[int]:
    named = (each.cluster for each in submission.waits_for)
    return list(dict.fromkeys((*submission.after, *submission.after_any, *named)))


class Progress(msgspec.Struct):
    next_event: int = 0
    next_job: int = 0  # within that event's range
    last_result: int = 0
    # Saved before logs are written to: how long each was. If still set, writing was cut short.
    log_sizes: dict[str, int] = {}
    failed_results: list[dict[str, Any]] = []
    confirmed_event: int = 0  # the server knows that the files up to this event are home


class Destinations:
    """Where each job's files belong, from the submission as this machine sent it."""

    def __init__(self, cluster_id: int, submission: Submission) -> None:
        self.cluster_id, self.submission, self.shared = cluster_id, submission, submission.shared
        self.has_log = bool(submission.log or any("log" in c.fields for c in submission.changes))
        self.has_only_files = not (self.has_log or parents_of(submission))
        text = f"{submission.folder} {submission.log}".replace(placeholder("cluster"), "")
        differs = any({"folder", "log"} & change.fields.keys() for change in submission.changes)
        self.spec = lru_cache(maxsize=8)(self._spec)  # it is asked for each of a job's files
        self._one_for_all = None if differs or "{" in text else self.spec(0)

    def _spec(self, index: int, rank: int = 0) -> JobSpec:
        submission, spec = self.submission, self.shared
        position = bisect_right(submission.changes, index, key=lambda change: change.first)
        if position and index <= submission.changes[position - 1].last:
            spec = changed(spec, submission.changes[position - 1].fields)
        return filled(spec, cluster=self.cluster_id, index=index, values=self._values(index, rank))

    def source_paths(self) -> set[str]:
        """Every path that some job was to be sent."""
        paths = set()
        for source in self.submission.sources:
            last = self.submission.size - 1 if source.last is None else source.last
            for index in range(source.first, last + 1) if "{" in source.path else [source.first]:
                values = self._values(index)
                paths.add(fill(source.path, cluster=self.cluster_id, index=index, values=values))
        return {*paths, *map(os.path.normpath, paths)}

    def _values(self, index: int, rank: int = 0) -> dict[str, str]:
        row = self.submission.items[index] if self.submission.items else []
        return {"_node": str(rank), **dict(zip(self.submission.variables, row, strict=False))}

    def log(self, index: int) -> tuple[str, str | None]:
        """A job's folder and its event log."""
        spec = self._one_for_all or self.spec(index)
        return spec.folder or "", spec.log


class Ticket(NamedTuple):
    cluster_id: int
    stamp: str

    @classmethod
    def of(cls, cluster: Mapping[str, Any]) -> Self:
        submitted_at = datetime.fromisoformat(cluster["submitted_at"])
        return cls(cluster["id"], str(round(submitted_at.timestamp() * 1e6)))

    @classmethod
    def live(cls, connection: Connection, only: int | None = None) -> list[Self]:
        paths = live_folder(connection).glob(f"{only or '*'}-*")
        names = (path.name.split("-") for path in paths)
        return sorted(cls(int(cluster_id), stamp) for cluster_id, stamp in names)

    def _path(self, suffix: str) -> Path:
        return root() / str(self.cluster_id) / f"{self.stamp}.{suffix}"

    def _write(self, suffix: str, content: object) -> None:
        self._path("new").write_bytes(msgspec.json.encode(content))
        self._path("new").replace(self._path(suffix))

    def exists(self) -> bool:
        return self._path("json").exists()

    def create(self, submission: Submission) -> None:
        """Keep only the paths: the rest may be large, or secret."""
        kept = Submission(
            command=[""], **{name: getattr(submission, name) for name in _KEPT_FIELDS}
        )
        kept.count, kept.sources = submission.size, submission.sources
        kept.after, kept.after_any = submission.after, submission.after_any
        kept.waits_for = submission.waits_for
        for change in submission.changes:
            if fields := {name: own for name, own in change.fields.items() if name in _KEPT_FIELDS}:
                kept.changes.append(Change(first=change.first, last=change.last, fields=fields))
        text = msgspec.json.encode(kept).decode()
        if any(f"{name}}}" in text for name in submission.variables):
            kept.variables, kept.items = submission.variables, submission.items
        self._write("json", kept)

    def destinations(self) -> Destinations:
        return _destinations(self.cluster_id, self._path("json"))

    def live_ancestors(self, connection: Connection) -> list[Self]:
        """The job clusters before this one whose files may still be on their way, oldest first."""
        found: set[Self] = set()
        pending = [self]
        while pending:
            submission = pending.pop().destinations().submission
            for parent in parents_of(submission):
                new = [t for t in self.live(connection, parent) if t not in found and t.exists()]
                found.update(new)
                pending += new
        return sorted(found)

    def progress(self) -> Progress:
        path = self._path("progress")
        return (
            msgspec.json.decode(path.read_bytes(), type=Progress) if path.exists() else Progress()
        )

    def save(self, progress: Progress) -> None:
        self._write("progress", progress)

    def mark_live(self, connection: Connection) -> None:
        live_folder(connection).mkdir(parents=True, exist_ok=True)
        (live_folder(connection) / f"{self.cluster_id}-{self.stamp}").touch()

    def mark_done(self, connection: Connection) -> None:
        (live_folder(connection) / f"{self.cluster_id}-{self.stamp}").unlink(missing_ok=True)


@lru_cache(maxsize=8)
def _destinations(cluster_id: int, path: Path) -> Destinations:
    return Destinations(cluster_id, msgspec.json.decode(path.read_bytes(), type=Submission))
