"""A job that saves only when it is warned, on two nodes that share no folder."""

from tests.scheduler.queues.files import capacity_file
from tests.waiting import wait_until

QUEUES = """
    root.queues = default, ml
    root.default.capacity = 25
    root.default.user-limit-factor = 4
    root.ml.capacity = 75
"""
PREEMPT_AT_ONCE = """
    UPDATE scheduler_schedulersettings SET preemption = true, preemption_interval_seconds = 1,
        preemption_notice_seconds = 0, revision = revision + 1
"""
ATTEMPTS = """
    SELECT t.ending, n.name FROM jobs_attempt t
    JOIN jobs_application j ON j.id = t.application_id
    JOIN jobs_container c ON c.attempt_id = t.id JOIN nodes_node n ON n.id = c.node_id
    WHERE j.cluster_id = %s ORDER BY t.number
"""
COUNTER = """#!/bin/sh
trap 'echo $n > state; exit 1' USR1
n=$(cat state 2> /dev/null || echo 0)
until [ -e "$1/finish" ] || [ $n = 3000 ]; do
    n=$((n + 1)); echo $n; touch "$1/$CLUSTERMGR_ATTEMPT.$((own += 1))"; sleep 0.1
done
echo $n > total
"""


def test_a_counter_crosses_time_limits_a_drain_and_a_preemption(start_cluster, tmp_path):
    cluster = start_cluster("--no-agent")
    for _ in range(2):
        cluster.add_agent("--cpus=2", "--memory=4G", "--no-shared-folders")
    cluster.run("queues", "import", "-", input=capacity_file(QUEUES).decode())
    cluster.query(PREEMPT_AT_ONCE)
    (tmp_path / "count").write_text(COUNTER)
    (tmp_path / "count").chmod(0o755)
    options = "--cpus=2 --time=4s --signal=USR1@2s --requeue-on-timeout=50 --checkpoint=state"
    arguments = (*options.split(), "--send=count", "--output=steps", "--", "./count", tmp_path)
    job = cluster.run("run", "--terse", *arguments, cwd=tmp_path).stdout.strip()

    def attempts():
        return cluster.query(ATTEMPTS, [int(job)])

    def counting_in_attempt_after(count, steps=1):
        def counting():
            *ended, (ending, _) = attempts()
            has_counted = (tmp_path / f"{len(ended) + 1}.{steps}").exists()
            return len(ended) >= count and not ending and has_counted

        wait_until(lambda: (tmp_path / "1.1").exists() and counting(), timeout=120)
        return attempts()

    counting_in_attempt_after(2)
    cluster.run("edit", job, "--time=1h")
    before = counting_in_attempt_after(2, steps=25)  # so this one has the new limit
    cluster.run("nodes", "drain", before[-1][1], "--deadline=3s")
    moved = counting_in_attempt_after(len(before))
    cluster.run("run", "--wait", "--queue=ml", "--send=count", "--", "true", cwd=tmp_path)
    counting_in_attempt_after(len(moved))
    (tmp_path / "finish").touch()
    cluster.run("wait", job)

    endings, nodes = zip(*attempts(), strict=True)
    assert endings[:2] + endings[-3:] == (*["out_of_time"] * 2, *["stopped"] * 2, "exited")
    assert set(nodes) == {"node1", "node2"}
    total = int((tmp_path / "total").read_text())
    assert (tmp_path / "steps").read_text().split() == [str(n) for n in range(1, total + 1)]
