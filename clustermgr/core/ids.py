"""The names of job clusters and jobs, in HTCondor's spelling and in YARN's."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clustermgr.core.errors import BadInput

_N = "([0-9]{1,18})"
_JOBS = re.compile(rf"{_N}(?:\.{_N}(?: ?- ?(?:\1\.)?{_N})?)?")
_CLUSTERS = re.compile(rf"{_N}-{_N}")
_YARN_FORMS = {
    "application": re.compile(rf"application_{_N}_{_N}"),
    "appattempt": re.compile(rf"appattempt_{_N}_{_N}_{_N}"),
    "container": re.compile(rf"container_(?:e[0-9]+_)?{_N}_{_N}_{_N}_{_N}"),
}
MAX_CLUSTERS_IN_RANGE = 10_000


class JobRange(NamedTuple):
    """Jobs first to last of one job cluster, or all of them when both are None."""

    cluster: int
    first: int | None = None
    last: int | None = None

    def __str__(self) -> str:
        if self.first is None:
            return str(self.cluster)
        if self.first == self.last:
            return job_id(self.cluster, self.first)
        return f"{self.cluster}.{self.first}-{self.last}"


class YarnId(NamedTuple):
    """An application, or one of its attempts, or a container (from 1) of that attempt."""

    stamp: int
    application: int
    attempt: int | None = None
    container: int | None = None

    @property
    def kind(self) -> str:
        if self.attempt is None:
            return "application"
        return "appattempt" if self.container is None else "container"

    def __str__(self) -> str:
        start = f"{self.kind}_{self.stamp}_{self.application:04d}"
        if self.attempt is None:
            return start
        if self.container is None:
            return f"{start}_{self.attempt:06d}"
        return f"{start}_{self.attempt:02d}_{self.container:06d}"


def job_id(cluster: int, index: int) -> str:
    return f"{cluster}.{index}"


def parse_yarn_id(text: str) -> YarnId | None:
    form = _YARN_FORMS.get(text.partition("_")[0])
    match = form.fullmatch(text) if form else None
    return YarnId(*map(int, match.groups())) if match else None


def parse_job_ranges(text: str) -> list[JobRange]:
    """Read 12, 12.3, 12.3-7, 12.3-12.7, 10-12, or a comma list of those."""
    return [jobs for part in text.split(",") for jobs in _parse_part(part.strip())]


def _parse_part(text: str) -> list[JobRange]:
    if match := _JOBS.fullmatch(text):
        if match[2] is None:
            return [JobRange(int(match[1]))]
        return [JobRange(int(match[1]), *_ordered(text, match[2], match[3] or match[2]))]
    if match := _CLUSTERS.fullmatch(text):
        first, last = _ordered(text, match[1], match[2])
        if last - first >= MAX_CLUSTERS_IN_RANGE:
            raise BadInput(f'"{text}" names more than {MAX_CLUSTERS_IN_RANGE:,} job clusters.')
        return [JobRange(cluster) for cluster in range(first, last + 1)]
    raise BadInput(
        f'"{text}" is not a job id. Give a job cluster (12), a job (12.3), a range (12.3-7) '
        "or a YARN application id."
    )


def _ordered(text: str, first: str, last: str) -> tuple[int, int]:
    if int(first) > int(last):
        raise BadInput(f'The range "{text}" ends before it starts.')
    return int(first), int(last)


def runs(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each unbroken run in ascending numbers."""
    first = last = None
    for number in numbers:
        if first is None or last is None:
            first = number
        elif number != last + 1:
            yield first, last
            first = number
        last = number
    if first is not None and last is not None:
        yield first, last
