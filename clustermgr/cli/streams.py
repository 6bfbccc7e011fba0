"""Copies a job's output to ours while the job runs."""

import base64
from collections.abc import Callable, Mapping
from typing import BinaryIO

from clustermgr.cli.output import notice
from clustermgr.client.connection import Row
from clustermgr.client.polling import ACTIVE, ENDED, Poller
from clustermgr.core.states import Status, Stream

QUIET_SECONDS = 2  # a job that has not started after so long gets an explanation
FULL_PIECE_BYTES = 2**19


def follow_output(
    poller: Poller,
    job: str,
    sinks: Mapping[Stream, BinaryIO],
    *,
    attempt: int | None = None,
    rank: int = 0,
    on_idle: Callable[[], None],
) -> Status:
    """Copy that attempt (by default the latest) and later ones. Return the status at the end."""
    offsets = dict.fromkeys(sinks, 0)
    shown, seconds, is_behind = None, QUIET_SECONDS, False
    while True:
        query = {"stream": [*offsets], "offset": [*offsets.values()], "attempt": attempt}
        path = f"applications/{job}/output/"
        if is_behind:
            reply = poller.get(path, rank=rank, **query)
        else:
            reply = poller.poll(path, seconds=seconds, while_status=ACTIVE, rank=rank, **query)
        status, attempt = Status(reply["status"]), reply["attempt"] or attempt
        if reply["attempt"] and reply["attempt"] != shown:
            if shown:
                notice(f"Job {job} has started again (attempt {attempt}).", "yellow")
            shown = attempt
        copied = sum(_copy(piece, offsets, sinks) for piece in reply["pieces"])
        is_behind = copied >= FULL_PIECE_BYTES
        is_complete = all(piece["complete"] for piece in reply["pieces"])
        is_last = attempt is None or attempt >= reply["attempt_count"]
        if status in (*ENDED, Status.HELD) and is_last and (is_complete or not copied):
            return status
        if is_complete and attempt:
            attempt, offsets = attempt + 1, dict.fromkeys(sinks, 0)
        elif status is Status.IDLE:
            on_idle()
        seconds = QUIET_SECONDS if status is Status.IDLE or is_complete else 30


def _copy(piece: Row, offsets: dict[Stream, int], sinks: Mapping[Stream, BinaryIO]) -> int:
    stream, data = piece["stream"], base64.b64decode(piece["data"])
    if data and piece["offset"] > offsets[stream]:
        skipped = piece["offset"] - offsets[stream]
        notice(f"\n[{skipped:,} bytes were not kept; `run --output` keeps everything]", "yellow")
    sinks[stream].write(data)
    sinks[stream].flush()
    offsets[stream] = piece["next_offset"]
    return len(data)
