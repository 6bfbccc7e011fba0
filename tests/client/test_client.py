import logging
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import clustermgr
from clustermgr import BadInput, EventType, JobDescription, JobsHeld, NotFound, Status
from tests.waiting import wait_until

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"
A_RUN = ["SUBMIT", "EXECUTE", "JOB_TERMINATED"]


@pytest.fixture
def client(live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return live.client()


@pytest.fixture
def requests(client, monkeypatch):
    """The paths that the client asks for."""
    paths, stream = [], client.connection.stream

    def counted(method, path, *args, **options):
        paths.append(path)
        return stream(method, path, *args, **options)

    monkeypatch.setattr(client.connection, "stream", counted)
    return paths


def shell(script, count=1, **keys):
    keys = {"should_transfer_files": "NO", **keys}
    return JobDescription(executable="/bin/sh", arguments=["-c", script], **keys).queue(count)


def test_importing_the_package_loads_nothing_until_a_name_is_used():
    code = "import sys, clustermgr; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert [name for name in loaded if name.startswith(("clustermgr.", "msgspec"))] == []
    assert [getattr(clustermgr, name).__name__ for name in clustermgr.__all__] == dir(clustermgr)


def test_a_job_cluster_is_a_read_only_sequence_of_its_jobs(client):
    cluster = client.submit(shell("echo $(Process); echo oh >&2; test $(Process) != 1", 3))

    assert cluster.wait(timeout=60) is False

    n = cluster.id
    assert isinstance(cluster, Sequence)
    assert str(cluster) == f"Cluster {n} : 3 jobs"
    assert cluster.dump() == f"{cluster} -  [ {n}.0 COMPLETED {n}.1 FAILED {n}.2 COMPLETED ]"
    assert [job.exit_code for job in cluster] == [0, 1, 0]
    assert (cluster[-1].output(), cluster[-1].output(stderr=True)) == ("2\n", "oh\n")
    assert cluster[1:] == [client.job(f"{n}.1"), client.cluster(n)[2]]
    assert "code 1" in cluster[1].why()
    with pytest.raises(IndexError):
        cluster[3]
    with pytest.raises(TypeError):
        cluster[0] = cluster[1]


def test_a_large_job_cluster_is_read_only_where_it_is_looked_at(client, requests):
    cluster = client.submit(shell("true", 5000, hold=True))

    assert (len(cluster), cluster[4321].id) == (5000, f"{cluster.id}.4321")
    assert requests == ["job-clusters/"]
    assert cluster.remove() == 5000
    assert {job.status for job in cluster[:600]} == {Status.REMOVED}
    assert cluster.counts[Status.REMOVED] == 5000
    assert len(requests) == 6


def test_waiting_without_handlers_reads_no_events(client, requests):
    cluster = client.submit(shell("true", 50))

    assert cluster.wait(timeout=120)
    assert set(requests) == {"job-clusters/", f"job-clusters/{cluster.id}/"}


def test_waits_end_on_time_outs_and_holds(client):
    cluster = client.submit(shell(UNTIL_GO, hold=True))
    job = cluster[0]
    waits = (cluster.wait, job.wait, lambda timeout: list(cluster.as_completed(timeout)))

    for wait in (*waits, job.wait_until_running):
        with pytest.raises(JobsHeld, match="clustermgr release"):
            wait(timeout=60)
    assert job.release() == 1
    assert job.wait_until_running(timeout=60) is Status.RUNNING
    for wait in waits:
        with pytest.raises(TimeoutError, match=r"(?i)running"):
            wait(timeout=0.05)
    Path("go").touch()
    wait_until(lambda: job.status == "COMPLETED")
    assert job.wait(timeout=0) is True


def test_as_completed_gives_each_job_once_in_the_order_of_their_ends(client):
    cluster = client.submit(shell(f"test $(Process) = 2 || {UNTIL_GO}", 3))
    ended = cluster.as_completed(timeout=60)

    assert next(ended) == cluster[2]
    cluster[0].remove()
    assert next(ended).status is Status.REMOVED
    Path("go").touch()
    assert list(ended) == [cluster[1]]


def test_as_completed_does_not_give_a_failure_that_is_being_retried(client):
    cluster = client.submit(shell(f"test -e fixed && {UNTIL_GO}"))
    assert not cluster.wait(timeout=60)
    Path("fixed").touch()
    assert cluster.retry(memory="300M", time=timedelta(hours=1)) == 1

    with pytest.raises(TimeoutError):
        next(cluster.as_completed(timeout=0.05))
    Path("go").touch()
    assert [job.status for job in cluster.as_completed(timeout=60)] == ["COMPLETED"]


def test_handlers_at_every_level_see_each_event_once_and_in_order(client):
    seen = {name: [] for name in ("description", "success", "failure", "cluster", "job")}
    description = shell("exit $(Process)", 2).on_event(seen["description"].append)

    cluster = client.submit(
        description, on_success=seen["success"].append, on_failure=seen["failure"].append
    )
    cluster.on_event(seen["cluster"].append, EventType.EXECUTE)
    cluster[1].on_event(seen["job"].append)
    cluster.wait(timeout=60)

    for job in cluster:
        assert [event.type for event in seen["description"] if event.job == job] == A_RUN
    assert [(event.job.index, event.exit_code) for event in seen["success"]] == [(0, 0)]
    assert [(event.job.index, event.status) for event in seen["failure"]] == [(1, "FAILED")]
    assert [event.type for event in seen["cluster"]] == ["EXECUTE"] * 2
    assert [(event.job.index, event.type) for event in seen["job"]] == [(1, kind) for kind in A_RUN]


def test_a_handler_that_is_added_after_the_end_misses_nothing(client):
    cluster = client.submit(shell("true", 2), on_event=lambda event: None)
    cluster.wait(timeout=60)
    on_cluster, on_job, attached = [], [], []

    cluster.on_event(on_cluster.append)
    cluster[1].on_event(on_job.append)
    client.cluster(cluster.id).on_success(attached.append).wait(timeout=60)

    assert Counter(event.type for event in on_cluster) == dict.fromkeys(A_RUN, 2)
    assert [event.type for event in on_job] == A_RUN
    assert len(attached) == 2


def test_handlers_run_while_the_program_does_something_else_and_their_thread_ends(client):
    succeeded = threading.Event()

    cluster = client.submit(shell("true"), on_success=lambda event: succeeded.set())

    assert succeeded.wait(60)
    name = f"handlers of job cluster {cluster.id}"
    wait_until(lambda: name not in [thread.name for thread in threading.enumerate()])


def test_a_handler_that_raises_or_exits_stops_no_other(client, caplog):
    seen = []
    description = shell("true", 2).on_success(lambda event: 1 / 0).on_success(sys.exit)

    assert client.submit(description, on_success=seen.append).wait(timeout=60)

    assert len(seen) == 2
    failures = [
        record.exc_info[0] for record in caplog.records if record.levelno >= logging.WARNING
    ]
    assert failures == [ZeroDivisionError, SystemExit] * 2


def test_removal_is_not_a_failure(client):
    failures, events = [], []
    held = shell("true", hold=True)
    cluster = client.submit(held, on_failure=failures.append, on_event=events.append)

    cluster.remove("changed my mind")

    assert not cluster.wait(timeout=60)
    assert failures == []
    assert (events[-1].type, events[-1].status) == ("JOB_ABORTED", "REMOVED")


@pytest.mark.parametrize("whole", [True, False])
def test_a_handler_may_wait_and_retry_and_the_wait_covers_the_second_run(client, whole):
    def repair(event):
        event.job.wait(timeout=60)
        Path("fixed").touch()
        event.job.retry()

    successes = []
    cluster = client.submit(shell("test -e fixed"), on_failure=repair, on_success=successes.append)

    assert (cluster if whole else cluster[0]).wait(timeout=60)
    assert len(successes) == 1


def test_a_jobs_files_are_home_before_its_handler_runs(client):
    seen = []
    description = shell("echo 42 > answer.txt", should_transfer_files="YES")

    client.submit(
        description, on_success=lambda event: seen.append(Path("answer.txt").read_text())
    ).wait(timeout=60)

    assert seen == ["42\n"]


def test_threads_share_a_client(client):
    def echo(word):
        [job] = client.submit(shell(f"echo {word}")).as_completed(timeout=60)
        return job.output().strip()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(echo, "abcd")) == list("abcd")


def test_mistakes_are_named(client):
    with pytest.raises(NotFound, match="987654"):
        client.cluster(987654)
    with pytest.raises(BadInput, match="such as 12"):
        client.cluster("12.3")
    with pytest.raises(BadInput, match="in quotes"):
        client.job(12.10)
    with pytest.raises(BadInput, match="not an event type"):
        shell("true").on_event(print, "DONE")
    with pytest.raises(BadInput, match="a function"):
        client.submit(shell("true"), on_success="print")
    with pytest.raises(BadInput, match="JobDescription"):
        client.submit("job.sub")
    with pytest.raises(BadInput, match="no jobs"):
        client.submit(shell("true", 0))
