"""Long polls on jobs that may be waiting for other job clusters."""

from collections.abc import Iterable

from django.http import HttpRequest

from clustermgr.web import longpoll, topics
from jobs import chains
from jobs.models import JobCluster

# Not at once: a client that does not know of `stuck` would ask again without a pause.
STUCK_SECONDS = 1


class Upstream:
    """What a job cluster, or one job, waits for. It costs nothing for one that waits for none."""

    def __init__(self, cluster: JobCluster, index: int | None = None) -> None:
        self._links = chains.upstream(cluster, index)
        self.is_stuck = chains.is_stuck(cluster, self._links)

    def wait(self, request: HttpRequest, own_topics: Iterable[str], seconds: float) -> None:
        """Like `longpoll.wait`, but not for what cannot come until someone acts."""
        parents = {topics.cluster(link.parent.pk) for link in self._links}
        seconds = min(seconds, STUCK_SECONDS) if self.is_stuck else seconds
        longpoll.wait(request, [*own_topics, *parents], seconds)
