"""A container's output and result files, for its owner and administrators."""

import codecs
from pathlib import PurePosixPath
from typing import Any

from django import forms
from django.db.models import BigIntegerField, F, Sum
from django.db.models.functions import Greatest, Least, Length
from django.http import FileResponse, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import require_private
from clustermgr.core.errors import NotFound
from clustermgr.core.states import Stream
from clustermgr.web import terminal
from clustermgr.web.forms import cleaned
from jobs import files, output, selection
from jobs.models import Container, Result
from jobs.models.choices import choices

SHOWN_BYTES = 64 * 1024
OPEN_LINE_BYTES = 4096


class Position(forms.Form):
    stream = forms.ChoiceField(choices=choices(Stream), required=False)
    offset = forms.IntegerField(min_value=0, max_value=2**62, required=False)


def output_panel(request: HttpRequest, container: Container, stamp: int) -> dict[str, Any]:
    """What jobs/output.html needs. A container that went wrong opens on its stderr."""
    went_wrong = container.ended_at and container.exit_code != 0 and container.stderr_bytes
    only_stderr = container.stderr_bytes and not container.stdout_bytes
    default = Stream.STDERR if went_wrong or only_stderr else Stream.STDOUT
    stream = cleaned(Position(request.GET))["stream"] or default.value
    panel = _since(container, selection.yarn_id(container, stamp), stream, 0)
    return {**panel, "is_written": getattr(container, f"{stream}_bytes") > 0}


@page()
def more_output(request: HttpRequest, name: str) -> HttpResponse:
    container, stream, offset = _asked_for(request, name)
    return render(
        request, "jobs/output_piece.html", {"output": _since(container, name, stream, offset)}
    )


@page()
def download_output(request: HttpRequest, name: str) -> StreamingHttpResponse:
    container, stream, _ = _asked_for(request, name)
    filename = f"{container.attempt.application}.{stream}.txt"
    return StreamingHttpResponse(
        output.all_kept(container, stream),
        content_type="text/plain; charset=utf-8",
        headers={"Content-Disposition": content_disposition_header(True, filename)},
    )


@page()
def download_result(request: HttpRequest, result_id: int) -> FileResponse:
    results = Result.objects.select_related("container__attempt__application__cluster")
    result = results.filter(pk=result_id).first()
    if result is None or result.file_id is None:
        raise NotFound("There is no such file. Old files are pruned with their jobs.")
    owner_id = result.container.attempt.application.cluster.owner_id
    require_private(request.user, owner_id, "a job's files")
    return FileResponse(
        files.open_file(result.file_id),
        as_attachment=True,
        filename=PurePosixPath(result.path).name,
        content_type="application/octet-stream",
    )


def _asked_for(request: HttpRequest, name: str) -> tuple[Container, str, int]:
    container = selection.find_container(name)
    require_private(request.user, container.attempt.application.cluster.owner_id, "a job's output")
    position = cleaned(Position(request.GET))
    return container, position["stream"] or Stream.STDOUT, position["offset"] or 0


def _since(container: Container, name: str, stream: str, offset: int) -> dict[str, Any]:
    """The text after an offset, or only its end if there is more than a page should hold."""
    size = getattr(container, f"{stream}_bytes")
    piece = output.read(container, stream, max(offset, size - SHOWN_BYTES), SHOWN_BYTES)
    # A character that the piece cuts in two waits for the next piece.
    data = piece.data[: codecs.utf_8_decode(piece.data, "replace", piece.complete)[1]]
    settled = len(data) if piece.complete else data.rfind(b"\n") + 1
    again = settled
    if len(data) - settled > OPEN_LINE_BYTES:
        # Of a long progress bar only the last frames matter. Other long lines will not change.
        again = data.rfind(b"\r", settled, max(data.rfind(b"\r"), 0))
        if again < len(data) - OPEN_LINE_BYTES:
            settled = again = len(data)
    skipped = piece.offset - offset if piece.data else max(size - offset, 0)
    return {
        "name": name,
        "stream": stream,
        "text": terminal.drawn(data[:settled].decode(errors="replace")),
        # The unfinished line may yet be written over, so the next piece brings it again.
        "open_line": terminal.drawn(data[settled:].decode(errors="replace")),
        "skipped": skipped,
        "skipped_but_kept": _kept(container, stream, offset, offset + skipped) if skipped else 0,
        "next_offset": piece.offset + again,
        "complete": piece.complete,
    }


def _kept(container: Container, stream: str, start: int, end: int) -> int:
    overlap = Least(F("offset") + Length("data"), end) - Greatest("offset", start)
    chunks = container.output.filter(stream=stream, offset__lt=end)
    kept = Sum(Greatest(overlap, 0), default=0, output_field=BigIntegerField())
    return chunks.aggregate(kept=kept)["kept"]
