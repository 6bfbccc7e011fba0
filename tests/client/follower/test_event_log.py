"""The event log: HTCondor reads it, and an interrupted writer doubles nothing."""

import pytest

from clustermgr.client import event_log
from clustermgr.client.follower import delivery, tickets
from clustermgr.core.specs import Submission

AT = "2026-03-01T12:00:00Z"
CLUSTER = {"id": 12, "size": 3, "submitted_at": AT}


def event(type, first=0, last=0, state="ACCEPTED", **detail):
    return {"type": type, "first": first, "last": last, "at": AT, "state": state, "detail": detail}


@pytest.mark.parametrize(
    ("happened", "expected"),
    [
        (event("EXECUTE", node="gpu-03"), {"MyType": "ExecuteEvent", "SlotName": "slot1@gpu-03"}),
        (event("JOB_TERMINATED", exit_code=3, cpu_seconds=90061), {"ReturnValue": 3}),
        (event("JOB_TERMINATED", signal=9), {"TerminatedNormally": False, "TerminatedBySignal": 9}),
        (event("JOB_TERMINATED", state="FAILED", ending="cannot_start"), {"ReturnValue": 127}),
        (event("JOB_EVICTED", ending="lost"), {"TerminatedAndRequeued": False}),
        (event("JOB_EVICTED", ending="exited", exit_code=2), {"ReturnValue": 2}),
        (event("JOB_EVICTED", ending="exited", signal=6), {"TerminatedBySignal": 6}),
        (
            event("JOB_HELD", reason="one\n...\n005 two", hold_code=34, hold_subcode=102),
            {"HoldReason": "one ... 005 two", "HoldReasonCode": 34, "HoldReasonSubCode": 102},
        ),
        (event("JOB_RELEASED", reason="by ada"), {"Reason": "by ada"}),
        (event("JOB_ABORTED", reason="..."), {"MyType": "JobAbortedEvent"}),
    ],
)
def test_htcondor_reads_each_kind_of_event(tmp_path, happened, expected):
    htcondor2 = pytest.importorskip("htcondor2")
    [entry] = event_log.entries_for(happened)
    event_log.append(str(tmp_path / "log"), [event_log.formatted(entry, 1234, 56789)] * 2)

    read, _ = htcondor2.JobEventLog(str(tmp_path / "log")).events(stop_after=0)
    assert (read.cluster, read.proc) == (1234, 56789)
    assert {name: read[name] for name in expected} == expected


class Server:
    def __init__(self, *events):
        self.events = [one | {"number": number} for number, one in enumerate(events, 1)]

    def get(self, path, after, **_):
        return {"results": self.events[after : after + 2] if "events" in path else []}


class Killed(BaseException):
    pass


@pytest.fixture
def deliver(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERMGR_HOME", str(tmp_path))
    monkeypatch.setattr(delivery, "_JOBS_PER_WRITE", 2)
    server = Server(
        event("SUBMIT", 0, 2),
        *(event("JOB_HELD", 0, 2, hold_code=1), event("JOB_RELEASED", 0, 2)) * 2,
    )

    def run(name, cluster_id=12):
        cluster = CLUSTER | {"id": cluster_id, "last_event": len(server.events)}
        ticket = tickets.Ticket.of(cluster)
        with tickets.locked(cluster_id):
            if not ticket.exists():
                ticket.create(Submission(command=["true"], folder=str(tmp_path), log=name))
            return delivery.deliver(server, ticket, cluster, retry_failed=True)

    return run


@pytest.mark.parametrize("written", [0, 0.3, 0.7, 1])
def test_a_writer_that_dies_in_every_write_leaves_each_event_once(
    deliver, tmp_path, monkeypatch, written
):
    deliver("whole.log", cluster_id=13)
    expected = (tmp_path / "whole.log").read_text().replace("(013.", "(012.")
    append, calls = event_log.append, []

    def dying(path, blocks, maybe_written_from):
        calls.append(path)
        if maybe_written_from is not None:
            return append(path, blocks, maybe_written_from=maybe_written_from)
        data = b"".join(blocks)
        append(path, [data[: int(len(data) * written)]])
        raise Killed

    monkeypatch.setattr(event_log, "append", dying)
    for _ in range(20):
        try:
            deliver("job.log")
        except Killed:
            continue
    assert len(calls) > 10
    assert (tmp_path / "job.log").read_text() == expected
    assert expected.count("\n...\n") == 15


def test_a_log_that_cannot_be_written_is_reported_and_caught_up_later(deliver, tmp_path):
    (tmp_path / "logs").touch()
    [problem] = deliver("logs/{@index}.log")[:1]
    assert "0.log cannot be written" in problem

    (tmp_path / "logs").unlink()
    assert deliver("logs/{@index}.log") == []
    assert [path.read_text().count("\n...\n") for path in tmp_path.glob("logs/*")] == [5, 5, 5]
