"""The reports and output that the server has yet to get, and how much of them fits in one sync."""

from collections.abc import Collection

from msgspec import json
from msgspec.structs import replace

from clustermgr.agent.backlog import Backlog
from clustermgr.agent.executor import Delivered
from clustermgr.core.http import proxy_limit
from clustermgr.core.messages import OutputPiece, Report, SyncRequest
from clustermgr.core.samples import MAX_SAMPLES_PER_SYNC, Sample
from clustermgr.core.states import Ending, Stream

# With twice as much output, in base64, a sync stays under the 1 MiB that nginx passes by default.
REPORT_BYTES = 256 * 1024
LEAST_REPORT_BYTES = 4 * 1024
_PIECE_BYTES = 64  # of JSON around each piece of output
_SHORTENED_CHARACTERS = 200


class Unsent:
    def __init__(self) -> None:
        self.has_more = False  # than the last request could take
        self._reports: dict[int, Report] = {}
        self._backlogs: dict[int, dict[Stream, Backlog]] = {}
        self._room = REPORT_BYTES
        self.samples: list[Sample] = []  # they wait for a request that carries the status

    def add_samples(self, samples: list[Sample]) -> None:
        if samples:
            self.samples = [*self.samples, *samples][-MAX_SAMPLES_PER_SYNC:]

    def add_report(self, report: Report) -> None:
        self._reports[report.container] = report

    def add_output(self, piece: OutputPiece) -> None:
        streams = self._backlogs.setdefault(piece.container, {})
        streams.setdefault(piece.stream, Backlog()).add(piece.offset, piece.data)

    def forget(self, container: int) -> None:
        self._reports.pop(container, None)
        self._backlogs.pop(container, None)

    def fill(self, request: SyncRequest) -> None:
        """Starts come first, as a standby's may not travel after its sibling's end."""
        request.output, unfinished = self._output()
        self.has_more, room = bool(unfinished), self._room
        for report in self._reports.values():
            if room < self._room / 2:
                self.has_more = True
                break
            request.reports.append(_without_end(report))
            room -= _size(request.reports[-1])
        whole_room = room
        for place, brief in enumerate(request.reports):
            report = self._reports[brief.container]
            if report is brief or report.container in unfinished:
                continue
            # The first end goes whatever its size, or a long list of results would never go.
            if (size := _size(report)) <= room or room == whole_room:
                request.reports[place], room = report, room - size
            else:
                self.has_more = True

    def recorded(self, request: SyncRequest, but: Collection[int] = ()) -> list[Delivered]:
        for report in request.reports:
            if self._reports.get(report.container) is report:
                del self._reports[report.container]
                if report.container in but:  # last, so that it holds up no other
                    self.add_report(report)
        if not self.has_more:
            self._room = REPORT_BYTES
        delivered = []
        for piece in request.output:
            if backlog := self._backlogs.get(piece.container, {}).get(piece.stream):
                backlog.drop_before(end := piece.offset + len(piece.data))
                delivered.append(Delivered(piece.container, piece.stream, end))
        return delivered

    def refused_for_size(self, request: SyncRequest, url: str) -> None:
        """Send less at a time. A report that is too large even so must do without its files."""
        if self._room > LEAST_REPORT_BYTES and not _is_one_report(request):
            self._room //= 2
        elif request.reports:
            largest = max(request.reports, key=_size)
            if self._reports.get(largest.container) is largest:
                self.add_report(_shortened(largest, url))

    def _output(self) -> tuple[list[OutputPiece], set[int]]:
        """As much as fits, and the containers that have more. A flood goes last."""
        waiting = [
            (container, stream, backlog)
            for container, streams in self._backlogs.items()
            for stream, backlog in streams.items()
        ]
        pieces, unfinished, room = [], set(), 2 * self._room
        for container, stream, backlog in sorted(waiting, key=lambda entry: len(entry[2])):
            if len(backlog) > room:
                unfinished.add(container)
            for offset, data in backlog.pieces(limit=room):
                pieces.append(OutputPiece(container, stream, offset, data))
                room = max(0, room - len(data) - _PIECE_BYTES)
        return pieces, unfinished


def _size(message: Report | SyncRequest) -> int:
    return len(json.encode(message))


def _is_one_report(request: SyncRequest) -> bool:
    """Whether sending less beside its largest report would make little difference."""
    return max(map(_size, request.reports), default=0) > 0.95 * _size(request)


def _without_end(report: Report) -> Report:
    if not report.ending:
        return report
    return Report(report.container, started_at=report.started_at, machine=report.machine)


def _shortened(report: Report, url: str) -> Report:
    message, *notes = (text[:_SHORTENED_CHARACTERS] for text in (report.message, *report.notes))
    short = replace(report, message=message, notes=notes, results=[])
    cause = proxy_limit(url, f"list of {len(report.results):,} files")
    if report.results and report.ending is Ending.EXITED:
        short.ending, short.message = Ending.TRANSFER_FAILED, f"its {cause}"
    elif report.results:
        short.notes.append(f"Its {cause}")
    return short
