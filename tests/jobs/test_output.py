import pytest

from clustermgr.core.messages import OUTPUT_KEPT_BYTES, OutputPiece
from clustermgr.core.states import Stream
from jobs import output


@pytest.fixture
def job(pool):
    pool.add_node()
    job = pool.submit_job()
    pool.schedule()
    return job


def send(pool, job, *pieces):
    agent = pool.agent_of(job)
    container = agent.container_of(job)
    return agent.sync(output=[OutputPiece(container, Stream.STDOUT, *piece) for piece in pieces])


def read(job, offset=0, limit=2**30, stream=Stream.STDOUT):
    return output.read(output.latest_container(job), stream, offset, limit)


def test_repeated_and_overlapping_pieces_are_stored_once(pool, job):
    send(pool, job, (0, b"one \xff"), (0, b"one \xff"))
    reply = send(pool, job, (4, b"\xff two"))
    assert read(job) == (b"one \xff two", 0, 9, False)
    assert reply.desired[0].stdout_bytes == 9
    assert read(job, stream=Stream.STDERR).data == b""


def test_reading_resumes_anywhere_and_knows_the_end(pool, job):
    data = bytes(range(256)) * 1000
    send(pool, job, (0, data))
    pool.finish(job)
    assert read(job, 70_000, 100_000) == (data[70_000:170_000], 70_000, 170_000, False)
    assert read(job, 170_000) == (data[170_000:], 170_000, len(data), True)
    assert read(job, len(data)) == (b"", len(data), len(data), True)


def test_only_the_start_and_the_end_of_a_long_stream_are_kept(pool, job):
    kept = OUTPUT_KEPT_BYTES
    for number, letter in enumerate(b"abc"):
        send(pool, job, (number * kept, bytes([letter]) * kept))

    start = read(job)
    end = read(job, start.next_offset)

    assert start.data == b"a" * kept
    assert (end.offset, end.data) == (2 * kept, b"c" * kept)
