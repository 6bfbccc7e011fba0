"""HTCondor's job event log, in the form that condor_wait and htcondor2.JobEventLog read."""

import errno
import fcntl
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from clustermgr.core.states import Ending, EventType, State

_END = b"\n...\n"
_HEADER = re.compile(rb"^\d{3} \([\d.]+\)", re.MULTILINE)
_MAX_REASON = 1000

Entry = tuple[int, str]  # an event's code, and its text from the time on


def entries_for(event: Mapping[str, Any]) -> list[Entry]:
    """What one of the server's events adds to the log of each of its jobs."""
    detail = event["detail"]
    at = f"{datetime.fromisoformat(event['at']).astimezone():%Y-%m-%d %H:%M:%S}"
    reason = " ".join(str(detail.get("reason") or "").split())[:_MAX_REASON]
    match event["type"]:
        case EventType.JOB_REOPENED:  # to a reader of the log, a retried job is submitted again
            return [(0, f"{at} Job submitted from host: <127.0.0.1:0>")]
        case EventType.EXECUTE:
            node = "".join(detail.get("node", "").split())
            return [(1, f"{at} Job executing on host: <{node}:0>\n\tSlotName: slot1@{node}")]
        case EventType.JOB_EVICTED:
            return [(4, _lines(f"{at} Job was evicted.", *_eviction(event, reason)))]
        case EventType.JOB_TERMINATED:
            usage = [*_usage(detail, "Run"), *_usage(detail, "Total")]
            return [(5, _lines(f"{at} Job terminated.", *_termination(event), *usage))]
        case EventType.JOB_ABORTED:
            return [(9, _lines(f"{at} Job was aborted.", reason or "removed"))]
        case EventType.JOB_HELD | EventType.SUBMIT if "hold_code" in detail:
            codes = f"Code {detail['hold_code']} Subcode {detail.get('hold_subcode') or 0}"
            return [(12, _lines(f"{at} Job was held.", reason or "held", codes))]
        case EventType.JOB_RELEASED:
            return [(13, _lines(f"{at} Job was released.", reason or "released"))]
    return []


def submitted(at: str, size: int) -> dict[str, Any]:
    """An event number 0, so that the 000 entries can be written without asking the server."""
    range_ = {"number": 0, "first": 0, "last": size - 1}
    return {"type": EventType.JOB_REOPENED, "at": at, "detail": {}, **range_}


def _lines(header: str, *body: str) -> str:
    return "\n\t".join((header, *body))


def _usage(detail: Mapping[str, Any], span: str) -> list[str]:
    used = timedelta(seconds=round(detail.get("cpu_seconds", 0)))
    clock = f"{used.seconds // 3600:02}:{used.seconds // 60 % 60:02}:{used.seconds % 60:02}"
    return [
        f"\tUsr {used.days} {clock}, Sys 0 00:00:00  -  {span} Remote Usage",
        f"\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage",
    ]


def _termination(event: Mapping[str, Any]) -> list[str]:
    detail = event["detail"]
    if detail.get("signal"):
        return [f"(0) Abnormal termination (signal {detail['signal']})", "(0) No core file"]
    code = detail.get("exit_code") or 0
    if not code and event["state"] == State.FAILED and detail.get("ending") != Ending.EXITED:
        # It has no return value of its own, and 0 would read as success.
        code = 127 if detail.get("ending") == Ending.CANNOT_START else 1
    return [f"(1) Normal termination (return value {code})"]


def _eviction(event: Mapping[str, Any], reason: str) -> list[str]:
    detail = event["detail"]
    body = [
        *_usage(detail, "Run"),
        "0  -  Run Bytes Sent By Job",
        "0  -  Run Bytes Received By Job",
    ]
    if detail.get("ending") != Ending.EXITED:
        return ["(0) CPU times", *body]
    return ["(0) Job terminated and was requeued", *body, *_termination(event), reason or "retried"]


def formatted(entry: Entry, cluster: int, index: int) -> bytes:
    code, text = entry
    return f"{code:03} ({cluster:03}.{index:03}.000) {text}".encode() + _END


def size_of(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def append(path: str, blocks: Sequence[bytes], *, maybe_written_from: int | None = None) -> None:
    """Add events in one write. After a crash, leave out those already past an offset."""
    if os.path.exists(path) and not os.path.isfile(path) and not os.path.samefile(path, os.devnull):
        raise OSError(errno.EINVAL, "it is not a regular file")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        if maybe_written_from is not None and log.seek(0, os.SEEK_END) > maybe_written_from:
            log.seek(maybe_written_from)
            tail = log.read()
            whole = tail[: tail.rfind(_END) + len(_END)] if _END in tail else b""
            log.truncate(maybe_written_from + len(whole))  # a write that was cut short
            blocks = _without(blocks, Counter(_HEADER.findall(whole)))
        log.write(b"".join(blocks))


def _without(blocks: Sequence[bytes], written: Counter[bytes]) -> list[bytes]:
    """Events are told apart by code and job, since their times depend on the time zone."""
    missing = []
    for block in blocks:
        header = block[: block.index(b")") + 1]
        written[header] -= 1
        if written[header] < 0:
            missing.append(block)
    return missing
