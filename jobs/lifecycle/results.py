"""Storing the files that ended containers left: results, and checkpoints for the next attempt."""

from collections.abc import Collection, Iterable

from django.db.models import QuerySet

from clustermgr.core.messages import ResultFile
from jobs.models import Application, Container, Result


class LeftFiles:
    """Serves one batch of reports."""

    def __init__(self) -> None:
        self._rows: list[Result] = []
        self._saved: dict[int, int] = {}  # the job of each container that left a checkpoint
        self.done_jobs: list[int] = []  # that will never need theirs again

    def add(self, container_id: int, job_id: int, files: Iterable[ResultFile]) -> None:
        for file in files:
            self._rows.append(
                Result(
                    container_id=container_id,
                    path=file.path,
                    file_id=file.digest,
                    executable=file.executable,
                    checkpoint=file.checkpoint,
                )
            )
            if file.checkpoint:
                self._saved[container_id] = job_id

    def write(self) -> None:
        """The old checkpoint goes in the transaction that stores the new: one is always whole."""
        for container_id, job_id in self._saved.items():
            rank = Container.objects.filter(pk=container_id).values("rank")
            _checkpoints([job_id]).filter(container__rank__in=rank).delete()
        Result.objects.bulk_create(self._rows)
        if self.done_jobs:
            drop_checkpoints(self.done_jobs)


def drop_checkpoints(jobs: Collection[int] | QuerySet[Application]) -> None:
    _checkpoints(jobs).delete()


def _checkpoints(jobs: Collection[int] | QuerySet[Application]) -> QuerySet[Result]:
    return Result.objects.filter(checkpoint=True, container__attempt__application__in=jobs)
