"""Copies a job's output to ours while the job runs."""

import base64
from collections.abc import Callable, Mapping

from clustermgr.cli.output import notice
from clustermgr.client.connection import Row
from clustermgr.client.polling import ACTIVE, ENDED, POLL_SECONDS, Poller
from clustermgr.core.states import Status, Stream

QUIET_SECONDS = 2  # a job that has not started after so long gets an explanation
FULL_PIECE_BYTES = 2**19

Sink = Callable[[bytes], object]


class OutputCopier:
    """Copies one attempt (by default the latest) from an offset on, and then later attempts."""

    def __init__(
        self,
        poller: Poller,
        job: str,
        sinks: Mapping[Stream, Sink],
        *,
        attempt: int | None = None,
        rank: int = 0,
        offset: int = 0,
    ) -> None:
        self._poller, self._job, self._sinks, self._rank = poller, job, sinks, rank
        self.shown: int | None = None  # the last attempt that was found to exist
        self.attempt = attempt
        self.offsets = dict.fromkeys(sinks, offset)
        self.is_behind = False  # more can be had without waiting
        self.is_over = False

    def follow(self, on_idle: Callable[[], None]) -> Row:
        """Copy until the job has ended or cannot go on, and return the server's last answer."""
        seconds: float = QUIET_SECONDS
        while True:
            reply = self.copy_more(None if self.is_behind else seconds)
            if self.is_over or reply.get("stuck"):
                return reply
            is_idle = reply["status"] == Status.IDLE
            if is_idle and not self.is_behind:
                on_idle()
            seconds = QUIET_SECONDS if is_idle or self.attempt != self.shown else POLL_SECONDS

    def catch_up(self) -> None:
        self.copy_more()
        while self.is_behind and not self.is_over:
            self.copy_more()

    def copy_more(self, seconds: float | None = None) -> Row:
        """One request, which may wait so long for news."""
        path = f"applications/{self._job}/output/"
        query: Row = {"stream": [*self.offsets], "offset": [*self.offsets.values()]}
        query |= {"attempt": self.attempt, "rank": self._rank}
        if seconds is None:
            reply = self._poller.get(path, **query)
        else:
            reply = self._poller.poll(path, seconds=seconds, while_status=ACTIVE, **query)
        self.attempt = reply["attempt"] or self.attempt
        if reply["attempt"] and reply["attempt"] != self.shown:
            if self.shown:
                notice(f"Job {self._job} has started again (attempt {self.attempt}).", "yellow")
            self.shown = self.attempt
        copied = sum(map(self._copy, reply["pieces"]))
        is_complete = all(piece["complete"] for piece in reply["pieces"])
        is_last = self.attempt is None or self.attempt >= reply["attempt_count"]
        has_stopped = reply["status"] in (*ENDED, Status.HELD)
        self.is_over = has_stopped and is_last and (is_complete or not copied)
        self.is_behind = copied >= FULL_PIECE_BYTES or (has_stopped and bool(copied))
        if is_complete and self.attempt and not self.is_over:
            self.attempt, self.offsets = self.attempt + 1, dict.fromkeys(self._sinks, 0)
            self.is_behind = not is_last
        return reply

    def _copy(self, piece: Row) -> int:
        stream, data = piece["stream"], base64.b64decode(piece["data"])
        if data and (skipped := piece["offset"] - self.offsets[stream]) > 0:
            advice = (
                f"`run {'--output' if stream == Stream.STDOUT else '--error'}` keeps everything"
            )
            notice(f"\n[{skipped:,} bytes were not kept; {advice}]", "yellow")
        if data:
            self._sinks[stream](data)
        self.offsets[stream] = piece["next_offset"]
        return len(data)
