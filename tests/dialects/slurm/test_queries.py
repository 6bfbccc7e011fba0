"""What one node of real Slurm cannot show: other users, failures of nodes, GPUs and old jobs."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.db.models import F

from clustermgr.control import actions, membership
from clustermgr.core.states import Ending
from clustermgr.dialects.slurm import stored
from jobs import briefs
from jobs.models import Application, Container, JobCluster
from nodes.models import Node
from tests.pool import only


def array(pool, tasks, **fields):
    items = [[str(task), stored.id_suffix(place)] for place, task in enumerate(tasks)]
    return pool.submit(variables=[stored.TASK, stored.ID_SUFFIX], items=items, **fields)


def lines(said):
    assert (said.status, said.err) == (0, "")
    return said.out.splitlines()


def statuses(cluster):
    return [job.status for job in cluster.jobs.order_by("index")]


@pytest.mark.parametrize(
    ("ending", "job", "step"),
    [
        ({"exit_code": None, "signal": 9}, "FAILED|0:9", "CANCELLED|0:9"),
        ({"exit_code": None, "ending": Ending.OUT_OF_TIME}, "TIMEOUT|0:0", "CANCELLED|0:15"),
        ({"ending": Ending.OUT_OF_MEMORY}, "OUT_OF_MEMORY|0:125", "OUT_OF_MEMORY|0:125"),
        ({"exit_code": None, "ending": Ending.LOST}, "NODE_FAIL|0:0", "CANCELLED|0:15"),
        ({"exit_code": None, "ending": Ending.EVICTED}, "PREEMPTED|0:0", "CANCELLED|0:15"),
        ({"exit_code": None, "ending": Ending.CANNOT_START}, "FAILED|1:0", "FAILED|1:0"),
    ],
)
def test_each_ending_has_slurms_state(pool, slurm, ending, job, step):
    pool.add_node()
    submitted = pool.submit_job(requeue=False, time_limit_seconds=60)
    pool.schedule()
    pool.finish(submitted, **ending, peak_memory_mib=3, cpu_seconds=61.5)
    assert lines(slurm("sacct -nP -o state,exitcode,maxrss,totalcpu")) == [
        *(f"{job}||01:01.500", f"{step}|3072K|01:01.500")
    ]
    assert lines(slurm(f"squeue -h -o %T -t {job.split('|')[0]}")) == [job.split("|")[0]]


def test_earlier_runs_are_duplicates(pool, slurm):
    pool.add_node()
    job = pool.submit_job()
    pool.schedule()
    pool.finish(job, None, ending=Ending.LOST)
    pool.schedule()
    assert lines(slurm(f"scontrol requeue {job.cluster_id}")) == []
    assert lines(slurm("squeue -h -o %t")) == ["CG"]
    pool.agents["n1"].obey_stops()
    assert lines(slurm("sacct -nXP -o state")) == ["PENDING"]
    assert lines(slurm("sacct -nXPD -o state,nodelist")) == [
        *("NODE_FAIL|n1", "REQUEUED|n1", "PENDING|None assigned")
    ]
    assert "Restarts=2 " in slurm(f"scontrol show job {job.cluster_id}").out


def test_an_array_keeps_its_own_indexes_for_everyone(pool, slurm):
    pool.add_node(cpus=2)
    cluster = array(pool, [5, 10, 11, 12, 40], max_running=2)
    pool.schedule()
    n, bob = cluster.pk, pool.user("bob")
    assert lines(slurm("squeue -h -o", "%i %A %r")) == [
        *(f"{n}_[11-12,40%2] {n} JobArrayTaskLimit", f"{n}_5 {n}000000000 None"),
        f"{n}_10 {n}000000001 None",
    ]
    assert lines(slurm(f"sacct -nXP -o jobid -j {n}_12,{n}000000001", user=bob)) == [
        *(f"{n}_10", f"{n}_12")
    ]
    assert lines(slurm(f"scancel {n}_[11,40] {n}_0")) == []
    assert statuses(cluster)[2:] == ["REMOVED", "IDLE", "REMOVED"]


def test_other_peoples_jobs_show_only_what_our_own_commands_do(pool, slurm):
    pool.add_node(cpus=1)
    secrets = {"folder": "/secret", "stdout": "secret.out", "uses": {"secret": 1}}
    secrets |= {"attributes": {stored.COMMENT: '"secret"', stored.ACCOUNT: '"secret"'}}
    pool.submit("secret", name="open", variables=["rate"], items=[["777123"]] * 3, **secrets)
    pool.schedule()
    queries = ["squeue -o %all", "squeue -O stdout", "sacct -aP -o ALL", "scontrol show job"]
    for user, may_see in ((pool.alice, True), (pool.admin, True), (pool.user("bob"), False)):
        for query in queries:
            said = slurm(query, user=user).out
            assert ("secret" in said, "777123" in said) == (may_see, False), query
        assert bool(lines(slurm("squeue -h -A secret", user=user))) == may_see
        assert lines(slurm("squeue -h -t PD -o %r", user=user)) == [
            "Resources" if may_see else "None"
        ]


def test_a_name_cannot_forge_a_line(pool, slurm):
    JobCluster.objects.filter(pk=pool.submit().pk).update(name="a\n9|FAILED\x1b[2J %s")
    assert lines(slurm("squeue -h -o %j")) == ["a?9|FAILED?[2J %s"]


def test_only_ones_own_jobs_can_be_changed(pool, slurm):
    bob = pool.user("bob")
    theirs, own = pool.submit(name="same"), pool.submit(name="same", owner=bob)
    denied = f"scancel: error: Kill job error on job id {theirs.pk}: Access/permission denied\n"
    assert slurm(f"scancel {theirs.pk}", user=bob) == (210, "", denied)
    assert slurm(f"scontrol hold {theirs.pk}", user=bob).err.startswith("Access/permission denied")
    assert lines(slurm("scancel -n same", user=bob)) == []
    assert statuses(theirs) + statuses(own) == ["IDLE", "REMOVED"]
    assert lines(slurm("scancel -u alice -p default", user=pool.admin)) == []
    assert statuses(theirs) == ["REMOVED"]


@pytest.mark.parametrize("empty", [["-u", ""], ["--name="], ["-p", ","], [""]])
def test_an_unset_variable_cancels_nothing(pool, slurm, empty):
    cluster = pool.submit()
    assert slurm("scancel", *empty, user=pool.admin).status == 1
    assert statuses(cluster) == ["IDLE"]


def test_signals_and_filters_reach_only_what_they_name(pool, slurm):
    pool.add_node("n1", cpus=1), pool.add_node("n2", cpus=1)
    cluster = pool.submit(count=3)
    pool.schedule()
    assert lines(slurm(f"scancel --signal=USR1 --batch -w n2 {cluster.pk}")) == []
    assert dict(Container.objects.filter(standby=False).values_list("node__name", "signals")) == {
        "n1": None,
        "n2": [10],
    }
    assert slurm(f"scancel -s USR1 {cluster.pk}_2").status == 228
    assert "one step of a job" in slurm(f"scancel {cluster.pk}.0").err
    assert "runs on" in slurm(f"scontrol hold {cluster.pk}_0").err
    assert lines(slurm("scancel -t PD")) == []
    for agent in pool.agents.values():
        agent.obey_stops()
    assert statuses(cluster) == ["RUNNING", "RUNNING", "REMOVED"]


def test_squeue_forgets_a_job_and_sacct_does_not(pool, slurm):
    job = pool.submit_job()
    actions.remove(only(job), pool.alice)
    assert lines(slurm(f"squeue -h -t all -o %t -j {job.cluster_id}")) == ["CA"]
    Application.objects.update(ended_at=F("ended_at") - timedelta(days=3))
    earlier = {name: F(name) - timedelta(days=3) for name in ("submitted_at", "ended_at")}
    JobCluster.objects.update(**earlier)
    assert slurm(f"squeue -j {job.cluster_id}").status == 1
    assert lines(slurm("sacct -n")) == lines(slurm("sacct -n -S now-9days -E now-4days")) == []
    for chosen in (f"-j {job.cluster_id}", "-S now-4days", "-S now-4days -E now -s CA"):
        assert lines(slurm(f"sacct -nP -o state {chosen}")) == ["CANCELLED"]


def test_updates(pool, slurm):
    pool.add_node(gpus=2), pool.add_node("g1", gpus=2, label="fast")
    parent = pool.submit(hold=True)
    n = pool.submit(count=3, after=[parent.pk]).pk
    terms = "NumCPUs=2 MinMemoryNode=2G Gres=gpu:1 Partition=fast ArrayTaskThrottle=1 Dependency="
    assert lines(slurm(f"scontrol update JobId={n} {terms}")) == []
    pool.schedule()
    pool.schedule()  # the first only lets it go
    assert lines(slurm("squeue -h -p fast -o", "%i %C %m %b %P %R")) == [
        *(f"{n}_[1-2%1] 2 2G gres:gpu:1 fast (JobArrayTaskLimit)", f"{n}_0 2 2G gres:gpu:1 fast g1")
    ]
    refused = slurm(f"scontrol update JobId={n} Nice=1 JobName=other")
    assert refused == (
        1,
        "",
        "Update of this parameter is not supported: jobname=other\nRequest aborted\n",
    )
    assert lines(slurm(f"squeue -h -j {n}_0 -o %y")) == ["0"]


def test_nodes_are_grouped_by_what_is_shown(pool, slurm):
    cards = [{"index": index, "model": "NVIDIA A100-SXM4-40GB"} for index in range(2)]
    for number in (9, 10, 11):
        pool.add_node(f"n{number}", cpus=number)
    pool.add_node("g1", gpus=2, label="fast", attributes={"Features": "ib,nvme"})
    fast = pool.agents["g1"].node
    Node.objects.filter(pk=fast.pk).update(facts_json=fast.facts_json | {"gpus": cards})
    pool.submit(nodes=2, cpus=10)
    pool.schedule()
    membership.drain(pool.agents["n9"].node, pool.admin, "fan", None)
    assert lines(slurm("squeue -h -o", "%D %C %N")) in (["2 20 n[10-11]"], ["2 20 n[11,10]"])
    assert lines(slurm("sinfo -h -o", "%P %c %F %N %G %f")) == [
        *("default* 9+ 2/0/1/3 n[9-11] (null) (null)", "fast 4 0/1/0/1 g1 gpu:a100:2 ib,nvme")
    ]
    assert lines(slurm("sinfo -h -p default -o", "%t %N")) == ["drain n9", "mix n11", "alloc n10"]
    assert lines(slurm("sinfo -h -e -S -c -o %c")) == ["11", "10", "9", "4"]
    assert lines(slurm("sinfo -h -o %C")) == ["20/5/9/34"]
    assert slurm("scontrol update NodeName=n9 State=RESUME").status == 1
    assert lines(slurm("scontrol update NodeName=n9 State=RESUME", user=pool.admin)) == []
    assert lines(slurm("sinfo -hR")) == []


def test_an_account_that_sacct_shows_is_one_that_sacctmgr_lists(pool, slurm):
    pool.alice.groups.add(Group.objects.create(name="vision"))
    pool.submit(attributes={stored.ACCOUNT: '"grant7"'})
    assert lines(slurm("sacct -nP -o account")) == ["grant7"]
    assert lines(slurm("sacctmgr -nP -s list user alice format=account")) == [
        *("default", "vision", "grant7")
    ]
    assert lines(slurm("sacctmgr -nP show assoc where account=vision format=user")) == ["alice"]
    assert slurm("sacctmgr add user bob").status == 1


def test_many_ids_and_too_many_jobs(pool, slurm, monkeypatch):
    first, last = pool.submit(), pool.submit()
    many = ",".join(map(str, [first.pk, *range(10**6, 10**6 + 700), last.pk]))
    assert lines(slurm(f"squeue -h -o %i -j {many}")) == [str(first.pk), str(last.pk)]
    monkeypatch.setattr(briefs, "MAX_ROWS", 1)
    assert "Ask for a shorter time or for ids" in slurm("squeue").err
