"""Python functions as jobs, and `run` from Python."""

import asyncio
import concurrent.futures as futures
import os
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import click
import psutil
import pytest

from clustermgr import BadInput, Executor, JobFailed
from clustermgr.cli.main import main
from clustermgr.client.running import keywords
from tests.waiting import wait_until


@pytest.fixture
def client(live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return live.client()


@pytest.fixture
def pool(client):
    pool = Executor(client)
    yield pool
    pool.shutdown(cancel_futures=True)


def latest(client):
    return client.cluster(client.connection.get("job-clusters/", page_size=1)["results"][0]["id"])


def test_map_is_one_job_cluster_in_chunks_and_keeps_order(client, pool):
    class Point:
        def __init__(self, x):
            self.x = x

    points = list(pool.map(lambda a, b: Point(a * b), range(7), range(1, 99), chunksize=3))

    assert [(type(point), point.x) for point in points] == [(Point, n * (n + 1)) for n in range(7)]
    assert len(latest(client)) == 3
    assert list(pool.map(print, [])) == []


def test_map_with_a_buffer_reads_its_input_only_as_far_as_its_results_are_read(pool):
    numbers = iter(range(-5, 0))
    results = pool.map(abs, numbers, buffersize=2)

    assert next(numbers) == -3
    assert list(results) == [5, 4, 2, 1]


def test_a_call_has_the_callers_folder_and_variables_and_its_options(client, monkeypatch):
    monkeypatch.setenv("OWN", "{index} $$(x)")
    Path("data").write_text("here")
    large = os.urandom(2**20)

    def look(blob, *, name):
        return blob, Path(name).read_text(), os.environ["OWN"], os.environ["OMP_NUM_THREADS"]

    with Executor(client, cpus=2, memory="300M", time=timedelta(hours=1)) as pool:
        future = pool.submit(look, large, name="data")

    assert future.result(0) == (large, "here", "{index} $$(x)", "2")
    assert latest(client).name == "look"
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(print)


def test_futures_are_the_standard_ones(pool):
    async def through_asyncio():
        return await asyncio.wrap_future(pool.submit(abs, -7))

    calls = [pool.submit(pow, 2, n) for n in range(3)]

    assert asyncio.run(through_asyncio()) == 7
    assert sorted(each.result() for each in futures.as_completed(calls, 60)) == [1, 2, 4]
    assert {type(each) for each in calls} == {futures.Future}


def test_an_exception_comes_with_its_traceback_after_the_results_before_it(pool):
    def invert(n):
        return 1 / n

    results = pool.map(invert, [1, 2, 0, 4], chunksize=4)

    assert [next(results), next(results)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError) as caught:
        next(results)
    assert "in invert" in str(caught.value.__cause__)


def test_what_cannot_travel_is_named(pool):
    class Odd(Exception):
        def __init__(self, a, b):
            super().__init__("odd")

    def odd():
        raise Odd(1, 2)

    calls = [pool.submit(odd), pool.submit(threading.Lock), pool.submit(os._exit, 0)]

    with pytest.raises(BadInput, match="An argument cannot travel"):
        pool.submit(print, threading.Lock())
    assert "Odd: odd" in str(calls[0].exception(60))
    assert "cannot pickle" in str(calls[1].exception(60))
    assert "did not return" in str(calls[2].exception(60))


def test_limits_and_another_python_say_just_that(client, tmp_path):
    other = tmp_path / "other"
    other.write_text(
        f"#!{sys.executable}\nimport runpy, sys\nsys.version_info = (3, 4)\ndel sys.argv[0]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    other.chmod(0o755)
    calls = {
        "memory": Executor(client, memory="40M").submit(lambda: (b"x" * 2**27, time.sleep(60))),
        "time limit": Executor(client, time="1s").submit(time.sleep, 60),
        "is Python 3.4": Executor(client, python=other).submit(print),
        "python=": Executor(client, python="/no/python").submit(print),
    }

    for words, future in calls.items():
        with pytest.raises(JobFailed, match=words):
            future.result(60)


def test_cancelling_removes_the_job_and_so_does_leaving_a_map(client, pool):
    future = pool.submit(time.sleep, 600)
    job = latest(client)[0]
    job.wait_until_running()
    results = pool.map(time.sleep, [600] * 3, timeout=0)
    mapped = latest(client)

    assert future.cancel()
    with pytest.raises(TimeoutError):
        next(results)

    assert futures.wait([future], 0).done == {future}
    assert [job.wait(60), mapped.wait(60)] == [False, False]
    assert (job.status, mapped.counts["REMOVED"]) == ("REMOVED", 3)


def test_a_job_that_someone_removes_fails_its_future(client, pool):
    future = pool.submit(time.sleep, 600)
    latest(client).remove("making room")

    assert "making room" in str(future.exception(60))


def test_a_script_needs_no_shared_disk(client, live):
    Path("helpers").mkdir()
    Path("helpers/maths.py").write_text("def double(n): return 2 * n")
    Path("sent").write_text("text")
    # As on a node without this folder, the script's modules are not on the path.
    Path("script.py").write_text(
        "import sys, clustermgr\nfrom helpers.maths import double\n"
        "sys.path.pop(0)\n"
        "def work(n):\n    open(f'made{n}', 'w').write(open('sent').read())\n    return double(n)\n"
        "print(list(clustermgr.Executor(send='sent').map(work, [1, 2])))"
    )

    printed = subprocess.check_output([sys.executable, "script.py"], env=live.env, text=True)

    assert printed == "[2, 4]\n"
    assert [Path(name).read_text() for name in ("made1", "made2")] == ["text", "text"]


def test_one_thread_and_one_connection_watch_many_job_clusters(client, live):
    def sockets():
        return sum(c.raddr[1:] == (live.port,) for c in psutil.Process().net_connections())

    client.connection.get("users/me/")
    threads, opened, seen = threading.active_count(), sockets(), []
    held = [client.run(["true"], hold=True, on_event=seen.append) for _ in range(20)]
    wait_until(lambda: len(seen) == 20)

    wait_until(lambda: threading.active_count() <= threads + 1 and sockets() <= opened + 1)

    held[0].on_success(lambda event: seen.append(held[1].release() and held[1].wait()))
    held[0].release()
    assert held[0].wait(60)
    assert True in seen
    for cluster in held[2:]:
        cluster.remove()
    wait_until(lambda: threading.active_count() <= threads)


@pytest.mark.filterwarnings("ignore:You asked to be told")
def test_run_speaks_the_commands_vocabulary(client):
    first = client.run(
        ["sh", "-c", "echo {lr} {n} $X"],
        each={"lr": [0.1], "n": range(2)},
        env={"X": 1},
        output="o{n}",
    )
    second = client.run(["cat", Path("o0"), "o1"], after=first, time="1h", memory="100M")

    assert client.run(["true"], hold=True, notify="fail,end").remove(status="idle,held") == 1
    assert second.wait(60)
    assert second[0].output() == "0.1 0 1\n0.1 1 1\n"
    flags = {each.opts[0] for each in main.get_command(click.Context(main), "run").params}
    only_at_a_terminal = {"command", "--range", "--terse", "--wait", "--dry-run", "--cron"}
    assert {
        f"--{name}".replace("_", "-") for name in keywords.FOR_COMMANDS
    } == flags - only_at_a_terminal


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("echo hi", {}, "list of words"),
        (["true"], {"memory": 8}, "memory: .* is not a size"),
        (["true"], {"cpu": 4}, "no option cpu"),
        (["true"], {"array": 0}, "from 1 up"),
        (["true"], {"each": {"lr": "0.1,0.2"}}, "list of values"),
        (["true"], {"each": {"lr": []}}, "no values"),
    ],
)
def test_a_wrong_call_of_run_is_named(client, command, options, words):
    with pytest.raises(BadInput, match=words):
        client.run(command, **options)
