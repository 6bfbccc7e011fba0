import hashlib
import io

import pytest

from clustermgr.control import actions, why
from clustermgr.control.submit import reserve_application_id, submit
from clustermgr.core.errors import BadInput, NotFound, Refused
from clustermgr.core.sharing import Origin, Sharing
from clustermgr.core.specs import Change, Input, Policy, Submission
from jobs import files
from jobs.lifecycle import creation
from jobs.models import JobCluster
from tests.pool import whole


def test_an_array_is_one_group_and_one_event(pool):
    cluster = pool.submit("echo", "{@cluster}-{index}", count=1000)
    assert (cluster.name, cluster.accepted_count, cluster.groups.count()) == ("echo", 1000, 1)
    assert list(cluster.events.values_list("first", "last")) == [(0, 999)]
    assert cluster.jobs.get(index=7).spec.command == ["echo", f"{cluster.pk}-7"]


def test_each_job_gets_its_own_values_and_changes(pool, monkeypatch):
    monkeypatch.setattr(creation, "JOBS_PER_STATEMENT", 2)
    changes = [Change(1, 3, {"cpus": 2, "retries": 4}), Change(4, 4, {"hold": True})]
    items = [[f'it\'s "{n}"'] for n in range(5)]
    cluster = pool.submit("echo", "{x}", variables=["x"], items=items, changes=changes)

    jobs = list(cluster.jobs.order_by("pk"))
    assert [job.spec.command[1:] for job in jobs] == items
    assert [(job.spec.cpus, job.spec.retries) for job in jobs] == [(1, 0), *[(2, 4)] * 3, (1, 0)]
    assert [job.status for job in jobs] == ["IDLE"] * 4 + ["HELD"]
    assert cluster.groups.count() == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"count": 2, "variables": ["x"], "items": [["a"]]}, "2 jobs, but 1 items"),
        ({"variables": ["x"], "items": [["a", "b"]]}, "one per variable"),
        ({"variables": ["index"], "items": [["a"]]}, "different names"),
        ({"variables": ["x"], "items": [["a\0"]]}, "NUL"),
        (
            {"variables": ["x"], "items": [["a" * 10**5]], "env": {"A": "{x}" * 10**3}},
            "larger than",
        ),
        ({"env": {"A": "\0"}}, "NUL"),
        ({"env": {"A=B": "c"}}, "environment variable"),
        ({"folder": "relative"}, "absolute"),
        ({"inputs": [Input("../x")]}, "leaves the job's folder"),
        ({"inputs": [Input("x", url="file:///etc/passwd")]}, "HTTP"),
        ({"inputs": [Input("x", digest="0" * 64)]}, "not been uploaded"),
        ({"requirements": "Memory >"}, "requirements"),
        ({"requirements": "A", "attributes": {"A": "A + A"}}, "written out"),
        (
            {"attributes": {"A": "A"}, "changes": [Change(0, 0, {"requirements": "A"})]},
            "written out",
        ),
        ({"policy": Policy(periodic_remove="(")}, "periodic_remove"),
        ({"count": 2, "changes": [Change(1, 2, {})]}, "ranges of jobs"),
        ({"count": 2, "changes": [Change(1, 1, {"cpus": 0})]}, "Job 1"),
        ({"count": 2, "changes": [Change(1, 1, {"folder": "x"})]}, "absolute"),
    ],
)
def test_a_bad_submission_names_its_cause_and_stores_nothing(pool, fields, cause):
    with pytest.raises(BadInput, match=cause):
        pool.submit(**fields)
    assert not JobCluster.objects.exists()


def test_the_memory_for_a_second_try_must_fit_a_node_too(pool):
    pool.add_node(memory_mib=16384)
    with pytest.raises(Refused, match="16 GiB"):
        pool.submit(memory_mib=100, policy=Policy(retry_memory_mib=10**6))


def test_knowing_a_files_digest_is_not_enough_to_use_it(pool):
    digest = hashlib.sha256(b"private").hexdigest()
    files.store(digest, io.BytesIO(b"private"), pool.alice)
    assert pool.submit(inputs=[Input("x", digest)]).files.get().digest == digest
    with pytest.raises(BadInput, match="not been uploaded"):
        pool.submit(inputs=[Input("x", digest)], owner=pool.user("bob"))


def test_repeating_a_submission_makes_no_second_job_cluster(pool):
    first, again = (
        submit(Submission(command=["a"]), pool.alice, idempotency_key="k") for _ in range(2)
    )
    assert (again.cluster, again.created) == (first.cluster, False)
    with pytest.raises(Refused, match="different request"):
        submit(Submission(command=["b"]), pool.alice, idempotency_key="k")


def test_a_reserved_application_id_is_used_once(pool):
    reserved, job = reserve_application_id(), Submission(command=["a"])
    assert submit(job, pool.alice, application_id=reserved).cluster.jobs.get().pk == reserved
    assert not submit(job, pool.alice, application_id=reserved).created
    with pytest.raises(BadInput, match="never handed out"):
        submit(job, pool.alice, application_id=reserved + 10)


@pytest.mark.parametrize(
    ("machine", "transfer", "notice"),
    [("n1", "never", "Only 1 of 2 nodes can see /w"), ("laptop", "always", "No node shares /w")],
)
def test_a_folder_that_nodes_cannot_see_is_pointed_out(pool, machine, transfer, notice):
    for name in ("n1", "n2"):
        pool.add_node(name, sharing=Sharing(machine=name))
    done = submit(Submission(command=["a"], folder="/w", origin=Origin(machine)), pool.alice)
    assert done.cluster.spec.transfer == transfer
    assert notice in done.notices[0]


class TestDependencies:
    @pytest.fixture
    def first(self, pool):
        pool.add_node()
        job = pool.submit_job()
        pool.schedule()
        return job

    def state_after_a_pass(self, pool, cluster):
        pool.schedule()
        return cluster.jobs.get().state

    def test_after_waits_through_a_failure_for_the_retry(self, pool, first):
        second = pool.submit(after=[first.cluster_id])
        pool.finish(first, 1)
        assert self.state_after_a_pass(pool, second) == "SUBMITTED"
        assert f"retry {first.cluster_id}" in why.explain(second.jobs.get()).text

        actions.retry(whole(first.cluster), pool.alice)
        pool.schedule()
        pool.finish(first, 0)
        assert self.state_after_a_pass(pool, second) == "ACCEPTED"

    def test_after_any_takes_a_failure(self, pool, first):
        second = pool.submit(after_any=[first.cluster_id])
        assert self.state_after_a_pass(pool, second) == "SUBMITTED"
        pool.finish(first, 1)
        assert self.state_after_a_pass(pool, second) == "ACCEPTED"

    def test_what_can_never_start_is_held_and_says_so(self, pool, first):
        second = pool.submit(after=[first.cluster_id])
        actions.remove(whole(first.cluster), pool.alice)
        pool.agents["n1"].obey_stops()
        pool.schedule()
        job = second.jobs.get()
        assert job.status == "HELD"
        assert "can never succeed" in job.diagnostics
        assert f"edit {second.pk} --drop-after {first.cluster_id}`" in job.diagnostics
        with pytest.raises(Refused, match=r"can never succeed.*--after-any"):
            pool.submit(after=[first.cluster_id])

    def test_a_hold_outlasts_the_wait(self, pool, first):
        second = pool.submit(after=[first.cluster_id], hold=True)
        pool.finish(first)
        assert self.state_after_a_pass(pool, second) == "SUBMITTED"
        actions.release(whole(second), pool.alice)
        assert second.jobs.get().state == "ACCEPTED"

    def test_an_unknown_job_cluster_is_refused(self, pool):
        with pytest.raises(NotFound, match="no job cluster 999999"):
            pool.submit(after=[999_999])
