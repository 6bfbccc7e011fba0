"""People who compute, outside clustermgr, on a GPU that a job has booked."""

from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import QuerySet

from clustermgr.core.messages import OutsideUse
from jobs.models import Application, Container
from nodes.models import Node


class Intrusion(NamedTuple):
    container: Container
    use: OutsideUse

    @property
    def key(self) -> str:
        """One for all the jobs of a sweep that the account gets in the way of on a node."""
        return f"outsider {self.job.cluster_id} {self.container.node_id} {self.use.account:.200}"

    @property
    def job(self) -> Application:
        return self.container.attempt.application

    def __str__(self) -> str:
        cards = sorted(set(self.use.gpus) & set(self.container.gpu_indexes))
        program = f" ({self.use.program})" if self.use.program else ""
        return (
            f"The account {self.use.account}{program} computes on GPU{'s' * (len(cards) > 1)} "
            f"{', '.join(map(str, cards))} of {self.container.node.name} outside clustermgr, which "
            f"may slow job {self.job.job_id} or take its memory."
        )


def warnings_for(job: Application) -> list[str]:
    return [str(each) for each in _among(Container.objects.filter(attempt__application=job))]


def everywhere() -> list[Intrusion]:
    nodes = Node.objects.filter(status_json__outside__contains=[{"gpus": []}])
    return list(_among(Container.objects.filter(node__in=nodes)))


def _among(containers: QuerySet[Container]) -> Iterator[Intrusion]:
    running = containers.filter(ended_at=None, started_at__isnull=False).exclude(gpu_indexes=[])
    for container in running.select_related("node", "attempt__application__cluster").order_by("pk"):
        for use in container.node.status.outside:
            if not set(use.gpus).isdisjoint(container.gpu_indexes):
                yield Intrusion(container, use)
