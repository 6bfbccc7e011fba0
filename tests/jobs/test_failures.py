"""A failure group's heading and advice are true of all of it, and its advice works."""

import pytest

from clustermgr.control import actions, why
from clustermgr.control.actions import Edit
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending
from jobs import summary
from jobs.models import Container, JobCluster
from tests.api.callers import client_of, error_of
from tests.jobs.advice import follow
from tests.pool import only, whole


def end_all(pool, how):
    """Run every waiting job, and end each as `how(index, node)` says."""
    pool.schedule()
    for agent in pool.agents.values():
        ends = [(pk, how(launch.index, agent.name)) for pk, launch in agent.launches.items()]
        agent.sync(
            reports=[
                Report(pk, started_at=0, **{"ending": Ending.EXITED} | end) for pk, end in ends
            ]
        )


def failures(alice, cluster):
    return alice.read(f"job-clusters/{cluster.pk}/summary/")["failures"]


@pytest.mark.parametrize("size", [6, 30, 180])
def test_the_advised_retry_and_the_key_name_exactly_the_group(pool, alice, size):
    pool.add_node(cpus=size)
    cluster = pool.submit(count=size, memory_mib=1)
    kinds = [{"exit_code": 3}, {"signal": 3}, {"ending": Ending.CANNOT_START}]
    end_all(pool, lambda index, _: kinds[index % 3])

    for key, remainder in (("signal-3", 1), ("cannot-start", 2), ("exit-3", 0)):
        (group,) = (each for each in failures(alice, cluster) if each["key"] == key)
        meant = list(range(remainder, size, 3))
        assert alice.rows(f"job-clusters/{cluster.pk}/jobs/", "index", cause=key) == meant
        assert follow(alice, group["advice"], "retry")["changed"] == group["jobs"] == len(meant)
        assert not cluster.jobs.filter(index__in=meant, state="FAILED").exists()


def test_more_memory_is_more_than_any_of_them_had(pool, alice):
    pool.add_node(memory_mib=1000)
    cluster = pool.submit(count=2, memory_mib=36)
    actions.edit(only(cluster.jobs.get(index=1)), pool.alice, Edit(memory_mib=200))
    out_of_memory = {"ending": Ending.OUT_OF_MEMORY, "peak_memory_mib": 30}
    end_all(pool, lambda index, _: out_of_memory | {"signal": 9 if index else None})
    (group,) = failures(alice, cluster)
    assert "up to 200 MiB" in group["cause"]
    follow(alice, group["advice"], "retry")
    assert alice.rows("applications/", "memory_mib") == [400, 400]


def test_no_more_memory_is_advised_than_a_node_has(pool, alice):
    pool.add_node(memory_mib=1000)
    job = pool.submit_job(memory_mib=600)
    end_all(pool, lambda *_: {"ending": Ending.OUT_OF_MEMORY})
    follow(alice, failures(alice, job.cluster)[0]["advice"], "retry")
    end_all(pool, lambda *_: {"ending": Ending.OUT_OF_MEMORY})
    assert failures(alice, job.cluster)[0]["advice"].startswith("No node has more than 1000 MiB")


def test_more_time_is_more_than_any_of_them_had_and_old_attempts_keep_theirs(pool, alice):
    pool.add_node()
    cluster = pool.submit(count=2, time_limit_seconds=60)
    actions.edit(only(cluster.jobs.get(index=1)), pool.alice, Edit(time_limit_seconds=2700))
    end_all(pool, lambda *_: {"ending": Ending.OUT_OF_TIME})
    follow(alice, failures(alice, cluster)[0]["advice"], "retry")
    pool.schedule()
    attempts = cluster.jobs.get(index=0).attempts.order_by("number")
    assert [attempt.needs.time_limit_seconds for attempt in attempts] == [60, 5400]
    attempts.update(group=None)  # as 1.0.0 left them
    assert attempts.all()[0].needs is None


def test_a_heading_names_no_single_jobs_file(pool, alice):
    pool.add_node()
    cluster = pool.submit(count=2)
    end_all(pool, lambda index, _: {"ending": Ending.TRANSFER_FAILED, "message": f"no out{index}"})
    (group,) = failures(alice, cluster)
    assert group["cause"] == "Their files could not be transferred."
    assert "no out1" in group["examples"][1]["diagnostics"]


@pytest.mark.parametrize("key", ["exited", "exit-", "exit-x", "oom"])
def test_an_unknown_cause_is_an_error_and_not_an_empty_list(alice, key):
    assert error_of(alice.get(f"applications/?cause={key}")) == (400, "bad_input", "cause")


def test_the_summary_names_a_node_on_which_everything_failed(pool):
    pool.add_node("good")
    pool.add_node("bad")
    cluster = pool.submit(count=8, retries=1)
    end_all(pool, lambda _, node: {"exit_code": int(node == "bad")})
    (note,) = summary.notes(JobCluster.objects.get(pk=cluster.pk))
    assert note.text.startswith("All 4 runs on bad failed, while 4 runs succeeded on other nodes.")
    assert note.jobs == 4


def test_notes_reach_the_owner_everywhere_and_nobody_else(pool, alice):
    pool.add_node()
    cluster, note = pool.submit(count=3), "gzip was still running, and was killed."
    end_all(pool, lambda index, _: {"exit_code": index % 2, "notes": [note] if index else []})
    job = f"applications/{cluster.pk}.2/"
    for path in (job, f"{job}why/", f"{job}output/"):
        assert alice.read(path)["notes"] == [note]
    assert alice.read(f"{job}events/")["results"][-1]["detail"]["notes"] == [note]
    assert alice.read(f"job-clusters/{cluster.pk}/summary/")["notes"] == [
        {"text": note, "jobs": 2, "ids": [f"{cluster.pk}.1-2"], "more_ids": False}
    ]
    bob = client_of(pool.user("bob"))
    for path in (job, f"{job}events/", "events/", "containers/"):
        assert "gzip" not in bob.get(path).text

    actions.retry(whole(cluster), pool.alice)
    end_all(pool, lambda *_: {"exit_code": 0})
    assert why.explain(cluster.jobs.get(index=1)).notes == ()
    assert Container.objects.filter(notes=[note]).count() == 2
