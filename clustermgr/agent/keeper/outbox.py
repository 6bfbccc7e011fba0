"""What the keeper holds for the server, and when it tells the agent."""

import math
from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from clustermgr.agent.backlog import Backlog
from clustermgr.agent.executor import Delivered
from clustermgr.agent.keeper import journal
from clustermgr.agent.keeper.wire import FromKeeper
from clustermgr.core.messages import OUTPUT_KEPT_BYTES, OutputPiece, Report
from clustermgr.core.samples import MAX_SAMPLES_PER_SYNC, Sample
from clustermgr.core.states import Stream

BATCH_SECONDS = 0.02  # waking the agent costs more than a short job's whole bookkeeping
SAMPLE_BATCH_SECONDS = 2.0
# Past the start of a stream only its end is kept, so a flood is passed on no faster than this.
FLOOD_BYTES_PER_SECOND = 2**20


class _Stream(Struct):
    backlog: Backlog
    told: int = 0  # how far the present agent has it
    quiet_until: float = 0


class _Entry(Struct):
    report: Report
    note: bytes
    streams: dict[Stream, _Stream] = {}
    starter: int = 0


class Outbox:
    """Each container's latest report and undelivered output, until the agent says to forget it."""

    def __init__(self) -> None:
        self.due_at = math.inf
        self._entries: dict[int, _Entry] = {}
        self._new_reports: set[int] = set()
        self._new_output: set[int] = set()
        self._samples: deque[Sample] = deque(maxlen=MAX_SAMPLES_PER_SYNC)

    def __contains__(self, container: int) -> bool:
        return container in self._entries

    def admit(self, container: int, note: bytes) -> None:
        self._entries[container] = _Entry(Report(container), note)

    def name_starter(self, container: int, pid: int) -> None:
        self._entries[container].starter = pid

    def restore(self, ended: journal.Ended) -> None:
        self._entries[ended.report.container] = _Entry(ended.report, ended.note)
        for piece in ended.output:
            self.write(piece.container, piece.stream, piece.data, 0, piece.offset)

    def report(self, report: Report, due_at: float) -> None:
        self._entries[report.container].report = report
        self._new_reports.add(report.container)
        self.due_at = min(self.due_at, due_at)

    def add_sample(self, sample: Sample, now: float) -> None:
        """It is told once, and not journalled: losing one only leaves a gap in a chart."""
        self._samples.append(sample)
        self.due_at = min(self.due_at, now + SAMPLE_BATCH_SECONDS)

    def write(
        self, container: int, stream: Stream, data: bytes, now: float, offset: int | None = None
    ) -> None:
        streams = self._entries[container].streams
        held = streams.get(stream) or streams.setdefault(stream, _Stream(Backlog()))
        held.backlog.add(held.backlog.end if offset is None else offset, data)
        self._new_output.add(container)
        self.due_at = min(self.due_at, max(now + BATCH_SECONDS, held.quiet_until))

    def delivered(self, delivered: Delivered) -> None:
        entry = self._entries.get(delivered.container)
        if entry and (held := entry.streams.get(delivered.stream)):
            held.backlog.drop_before(delivered.offset)

    def forget(self, container: int) -> None:
        if container in self._entries and self._entries[container].report.ending:
            del self._entries[container]
            self._new_reports.discard(container)
            self._new_output.discard(container)

    def start_over(self) -> None:
        """A new agent knows nothing."""
        self._new_reports, self._new_output = set(self._entries), set(self._entries)
        for entry in self._entries.values():
            for held in entry.streams.values():
                held.told, held.quiet_until = 0, 0

    def take_news(self, now: float) -> FromKeeper:
        news, written = FromKeeper(), self._new_output
        self.due_at, self._new_output = math.inf, set()
        for container in written:
            entry = self._entries[container]
            for stream, held in entry.streams.items():
                if now < held.quiet_until and not entry.report.ending:
                    self._new_output.add(container)
                    self.due_at = min(self.due_at, held.quiet_until)
                    continue
                for offset, data in held.backlog.pieces(after=held.told):
                    news.output.append(OutputPiece(container, stream, offset, data))
                    if offset >= OUTPUT_KEPT_BYTES:
                        held.quiet_until = now + len(data) / FLOOD_BYTES_PER_SECOND
                held.told = held.backlog.end
        for container in self._new_reports:
            entry = self._entries[container]
            news.reports.append(entry.report)
            if entry.starter and not entry.report.ending:
                news.starters[container] = entry.starter
            if entry.note:
                news.notes[container] = entry.note
        self._new_reports.clear()
        if self._samples:
            news.samples = list(self._samples)
            self._samples.clear()
        return news

    def record(self, container: int) -> journal.Ended:
        entry = self._entries[container]
        output = [
            OutputPiece(container, stream, offset, data)
            for stream, held in entry.streams.items()
            for offset, data in held.backlog.pieces()
        ]
        return journal.Ended(entry.report, output, entry.note)

    def records(self) -> Iterator[journal.Ended]:
        return (self.record(key) for key, entry in self._entries.items() if entry.report.ending)
