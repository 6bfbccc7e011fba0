"""A fault in one job cluster's chores stays there."""

from django.utils import timezone

from clustermgr.control import expiry, periodic_policies, why
from clustermgr.core.specs import Policy
from jobs.lifecycle import requests
from jobs.models import Application, JobCluster
from tests.jobs.advice import follow


def fail_for(monkeypatch, cluster, name):
    real = getattr(requests, name)

    def act(jobs, *arguments):
        done = real(jobs, *arguments)
        if jobs.cluster.pk == cluster.pk:
            raise ZeroDivisionError("division by zero")
        return done

    monkeypatch.setattr(requests, name, act)


def statuses(*clusters):
    return [job.status for cluster in clusters for job in cluster.jobs.order_by("index")]


def test_a_policy_that_raises_holds_its_waiting_jobs_and_spares_the_rest(pool, alice):
    pool.add_node(cpus=1)
    bad = pool.submit(count=2, policy=Policy(periodic_remove="false"))
    pool.schedule()
    good = pool.submit(policy=Policy(periodic_remove="true"))
    broken = bad.spec_json | {"policy": {"periodic_remove": "(("}}
    JobCluster.objects.filter(pk=bad.pk).update(spec_json=broken)

    periodic_policies.apply_periodic_policies()
    assert statuses(bad, good) == ["RUNNING", "HELD", "REMOVED"]
    running, held = (
        why.explain(job) for job in Application.objects.filter(cluster=bad).order_by("index")
    )
    assert "Set aside, because applying its periodic policy failed" in held.text
    assert "not applied until" in running.notes[0]

    follow(alice, held.text, "release")
    assert statuses(bad) == ["RUNNING", "IDLE"]
    assert JobCluster.objects.get(pk=bad.pk).set_aside == ""


def test_a_fault_in_following_one_dependency_lets_the_others_start(pool, monkeypatch):
    pool.add_node()
    parent = pool.submit_job()
    bad, good = (pool.submit(after=[parent.cluster_id]) for _ in range(2))
    pool.schedule()
    pool.finish(parent)
    fail_for(monkeypatch, bad, "unblock")

    pool.schedule()
    assert (statuses(bad), good.jobs.get().state) == (["HELD"], "ACCEPTED")
    assert "ZeroDivisionError: division by zero" in bad.jobs.get().diagnostics


def test_a_fault_in_one_expiry_lets_the_others_expire(pool, monkeypatch, caplog):
    bad, good = pool.submit(), pool.submit()
    Application.objects.update(expires_at=timezone.now())
    fail_for(monkeypatch, bad, "remove")
    for _ in range(2):
        expiry.remove_expired()
    assert statuses(bad, good) == ["HELD", "REMOVED"]
    assert caplog.text.count("is set aside") == 1
