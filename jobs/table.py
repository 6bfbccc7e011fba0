"""A job cluster's jobs as a table for a spreadsheet: their values, and what came of each."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from django.db.models import BinaryField, F, Func, QuerySet
from django.db.models.functions import Length
from django.http import StreamingHttpResponse

from clustermgr.core.endings import result_in_words
from clustermgr.core.states import ENDED_STATES, Stream
from jobs import run_times
from jobs.models import Application, Container, JobCluster, OutputChunk

JOBS_AT_ONCE = 1000
LAST_BYTES = 1000
_BEFORE, _AFTER = ("job",), ("status", "result", "run_seconds", "peak_memory_mib", "last_line")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NOT_SHOWN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def response(cluster: JobCluster, jobs: QuerySet[Application]) -> StreamingHttpResponse:
    """Only for those who may see its output."""
    return StreamingHttpResponse(
        _text(cluster, jobs.filter(cluster=cluster)),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="job-cluster-{cluster.pk}.csv"'},
    )


def _text(cluster: JobCluster, jobs: QuerySet[Application]) -> Iterator[str]:
    shown = [name for name in cluster.variables if not name.startswith("_")]
    own = [f"{name} (value)" if name in (*_BEFORE, *_AFTER) else name for name in shown]
    yield "\ufeff" + _lines([[*_BEFORE, *own, *_AFTER]])  # without the mark, Excel misreads UTF-8
    after = -1
    jobs = jobs.annotate(seconds=run_times.of_jobs()).order_by("index")
    while page := list(jobs.filter(index__gt=after)[:JOBS_AT_ONCE]):
        last_lines = _last_lines(page)
        for job in page:
            job.cluster = cluster
        yield _lines(_cells(job, shown, last_lines.get(job.pk, "")) for job in page)
        after = page[-1].index


def _cells(job: Application, variables: list[str], last_line: str) -> list[object]:
    values, seconds = job.sweep_values, job.seconds  # type: ignore[attr-defined]
    has_ended = job.state in ENDED_STATES
    return [
        job.job_id,
        *(_as_text(values.get(name, "")) for name in variables),
        job.status,
        result_in_words(job.ending, job.exit_code, job.signal) if has_ended else None,
        None if seconds is None else round(seconds, 3),
        job.peak_memory_mib,
        _as_text(last_line),
    ]


def _lines(rows: Iterable[list[object]] | list[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. -0.5 has to stay a number.

    Some also part cells at semicolons and tabs, in quotes or not.
    """
    cell = _NOT_SHOWN.sub("", cell)
    if _NUMBER.fullmatch(cell):
        return cell
    return re.sub(r"(^|[;\t\n])(?=[\s\"]*[=+\-@])", r"\1'", cell)


def _last_lines(jobs: Sequence[Application]) -> dict[int, str]:
    """By job: the last line of stdout that is not blank, as a terminal would have left it."""
    latest = (
        Container.objects.given_room()
        .filter(attempt__application__in=jobs, rank=0)
        .order_by("attempt__application_id", "-attempt__number")
        .distinct("attempt__application_id")
    )
    job_of = dict(latest.values_list("pk", "attempt__application_id"))
    end = Func(
        "data",
        template=f"substr(%(expressions)s, length(data) - {LAST_BYTES - 1})",
        output_field=BinaryField(),
    )
    chunks = (
        OutputChunk.objects.filter(container__in=job_of, stream=Stream.STDOUT)
        .alias(end=F("offset") + Length("data"))
        .filter(end__gt=F("container__stdout_bytes") - LAST_BYTES)
        .order_by("offset")
    )
    texts: defaultdict[int, bytes] = defaultdict(bytes)
    for container, data in chunks.values_list("container", end):
        texts[job_of[container]] += data
    return {
        job: re.split(r"[\r\n]", text[-LAST_BYTES:].decode(errors="replace").rstrip())[-1].strip()
        for job, text in texts.items()
    }
