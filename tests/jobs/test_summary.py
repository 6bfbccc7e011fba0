import pytest

from clustermgr.control import actions
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Ending
from jobs import selection, summary
from jobs.models import Container
from nodes.models import Installation


@pytest.fixture
def sweep(pool):
    """Jobs 0, 1 and 3 exit with 2, job 2 runs out of memory, and job 4 succeeds."""
    node = pool.add_node(cpus=8)
    items = [[str(number), "secret"] for number in range(5)]
    cluster = pool.submit(variables=["seed", "_digest"], items=items, memory_mib=1024)
    pool.schedule()
    for job in cluster.jobs.all():
        ending = Ending.OUT_OF_MEMORY if job.index == 2 else Ending.EXITED
        code = {2: None, 4: 0}.get(job.index, 2)
        node.end(job, code, ending, peak_memory_mib=100 * (job.index + 1))
    cluster.refresh_from_db()
    return cluster


def test_failures_are_grouped_by_cause(sweep):
    exited, out_of_memory = summary.failures(sweep)
    assert (exited.jobs, exited.cause) == (3, "Exited with code 2.")
    assert exited.ids == [f"{sweep.pk}.0-1", f"{sweep.pk}.3"]
    assert [example.values for example in exited.examples] == [{"seed": n} for n in "013"]
    assert f"`clustermgr retry {sweep.pk}.0-1,{sweep.pk}.3`" in exited.advice
    assert f"clustermgr retry {sweep.pk}.2 --memory 2G" in out_of_memory.advice


def test_measures_stand_beside_what_was_asked(sweep):
    measures = summary.measures(sweep)
    assert (measures.jobs, measures.peak_memory_mib) == (5, (100, 300, 500))
    assert (measures.memory_mib, measures.time_limit_seconds) == (1024, None)


def test_a_timeline_has_the_events_of_ranges_that_hold_the_job(pool, sweep):
    actions.retry([JobRange(sweep.pk, 0, 1)], pool.alice)
    ran = ["SUBMIT", "EXECUTE", "JOB_TERMINATED"]
    assert [e.type for e in summary.timeline(sweep.jobs.get(index=1))] == [*ran, "JOB_REOPENED"]
    assert [e.type for e in summary.timeline(sweep.jobs.get(index=2))] == ran


def test_every_spelling_finds_the_same_job(sweep):
    job, stamp = sweep.jobs.get(index=3), Installation.load().stamp
    container = Container.objects.get(attempt__application=job)
    ids = [selection.yarn_id(thing, stamp) for thing in (job, container.attempt, container)]
    assert {selection.find_job(text) for text in [job.job_id, *ids]} == {job}
    assert selection.find_attempt(ids[1]) == container.attempt
    assert selection.find_container(ids[2]) == container
    with pytest.raises(NotFound):
        selection.find_job(selection.yarn_id(job, stamp + 1))
    with pytest.raises(BadInput, match="Name one"):
        selection.find_job(str(sweep.pk))
