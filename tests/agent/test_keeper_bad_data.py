"""A message or a journal record that cannot be read costs only itself."""

import random
import socket
import subprocess

import pytest
from msgspec import msgpack, to_builtins

from clustermgr.agent.keeper import connect, journal, recovery
from clustermgr.agent.keeper.wire import Channel, FromKeeper, Program, SlotKind, Task, frame
from clustermgr.core import processes
from clustermgr.core.messages import OutputPiece, Report
from clustermgr.core.states import Ending, Stream


def task(container, **fields):
    program = msgpack.encode(Program(["/bin/true"], {}, "/"))
    whole = Task(container, f"unreadable_{container}", container, SlotKind(1), program, 0)
    return to_builtins(whole, builtin_types=[bytes]) | fields


def test_orders_that_the_keeper_cannot_read_fail_alone(tmp_path):
    channel, _ = connect.connect(tmp_path, cgroups=False)
    with channel.socket:
        for garbage in (b"", b"\xc1", msgpack.encode([1]), b"\x81\xa5tasks\xa2\xff\xfe"):
            channel.send_encoded(garbage)
        tasks = [task(1), task(2, kind="new"), 7, task(3, program=b"\xc1"), task(4)]
        channel.send_encoded(msgpack.encode({"tasks": tasks, "changes": [{}], "forget": "all"}))
        ends = {}
        while len(ends) < 4:
            ends |= {each.container: each for each in channel.receive_one().reports if each.ending}
    connect.end_keepers(tmp_path)
    assert (ends[1].exit_code, ends[4].exit_code) == (0, 0)
    for report in (ends[2], ends[3]):
        assert (report.ending, "cannot read" in report.message) == (Ending.CANNOT_START, True)
    log = (tmp_path / connect.LOG).read_text()
    assert "changes cannot be read" in log
    assert "Traceback" not in log


def test_news_that_the_agent_cannot_read_fails_alone(caplog):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel = Channel(ours, connect.NEWS)
        reports = [
            {"container": 1, "ending": "a kind of the future"},
            {"container": 2, "cpu_seconds": "much"},
            {"container": 3, "ending": "exited", "exit_code": 0},
        ]
        output = [{"container": 3, "stream": "tty"}, OutputPiece(3, Stream.STDOUT, 0, b"hi")]
        theirs.sendall(
            frame(b"\xc1") + frame(msgpack.encode({"reports": reports, "output": output}))
        )
        assert channel.receive_one() == FromKeeper()
        news = channel.receive_one()
    endings = {report.container: report.ending for report in news.reports}
    assert endings == {1: Ending.LOST, 2: None, 3: Ending.EXITED}
    assert news.output == output[1:]
    assert "a kind of the future" in caplog.text


def ended(container, printed=b"text"):
    report = Report(container, ending=Ending.EXITED, exit_code=0)
    piece = OutputPiece(container, Stream.STDOUT, 0, printed)
    return frame(msgpack.encode(journal.Ended(report, [piece], b"")))


DAMAGES = {
    "of an unknown kind": lambda _, __: frame(msgpack.encode({"type": "Paused"})),
    "of the wrong shape": lambda _, __: frame(msgpack.encode({"type": "Ended", "report": 1})),
    "not UTF-8": lambda record, _: record.replace(b"exited", b"\xff" * 6),
    "too long a length": lambda record, _: b"\x7f" + record[1:],
    "too short a length": lambda record, _: record[:3] + b"\x09" + record[4:],
    "zeroed": lambda record, _: bytes(len(record)),
    "noise": lambda record, chance: chance.randbytes(len(record)),
    "with a hole": lambda record, chance: record[: chance.randrange(12)] + record[30:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_bad_journal_record_loses_only_itself(tmp_path, damage):
    for seed in range(30):
        records, bad = [ended(container) for container in range(5)], seed % 5
        records[bad] = DAMAGES[damage](records[bad], random.Random(seed))
        (tmp_path / journal.NAME).write_bytes(b"".join(records))
        assert journal.read(tmp_path).containers.keys() | {bad} == set(range(5)), seed


def test_a_job_that_prints_a_journal_is_not_taken_for_one(tmp_path):
    last = ended(2, printed=ended(3) + bytes(100))
    for length in range(len(last)):
        (tmp_path / journal.NAME).write_bytes(ended(1) + last[:length])
        assert list(journal.read(tmp_path).containers) == [1]


def test_a_job_is_killed_before_it_is_lost_even_if_the_record_of_the_boot_is_bad(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as starter:
        records = [
            {"type": "Opened"},
            journal.Forked(starter.pid, processes.read(starter.pid).started),
            journal.Started(5, "container_5", 1.0, b""),
        ]
        assert journal.Journal(tmp_path).rewrite(records)
        (lost,) = recovery.recover(tmp_path)
        assert starter.wait() < 0
    assert lost.report.ending is Ending.LOST
