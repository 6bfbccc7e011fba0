"""Capacity between queues, with real agents and real processes."""

from collections import Counter

from tests.scheduler.queues.files import capacity_file
from tests.waiting import wait_until

QUEUES = """
    root.queues = default, ml
    root.default.capacity = 25
    root.default.user-limit-factor = 4
    root.ml.capacity = 75
    root.ml.user-limit-factor = 4
"""
# Leaves a file for as long as it runs, and ends once that is taken away, or after two minutes.
SCRIPT = "touch $0; for _ in $(seq 600); do [ -e $0 ] || exit 0; sleep 0.2; done"


def test_a_queue_borrows_idle_room_and_two_busy_ones_reach_their_shares(start_cluster, tmp_path):
    cluster = start_cluster("--cpus=4", "--memory=16G")
    cluster.add_agent("--cpus=4", "--memory=16G")
    cluster.run("queues", "import", "-", input=capacity_file(QUEUES).decode())

    def submit(queue):
        sizes = ("--array=40", "--memory=2G", f"--queue={queue}")
        cluster.run("run", *sizes, "--", "sh", "-c", SCRIPT, f"{queue}.{{index}}", cwd=tmp_path)

    def running_once_full():
        wait_until(lambda: len(list(tmp_path.iterdir())) >= 8)
        return Counter(file.stem for file in tmp_path.iterdir())

    submit("default")
    assert running_once_full() == {"default": 8}

    submit("ml")
    for _ in range(2):  # the second round shows that the shares hold
        for file in list(tmp_path.iterdir()):
            file.unlink()
        assert running_once_full() == {"default": 2, "ml": 6}

    api = cluster.client().connection
    for name, cpus in {"default": 2, "ml": 6}.items():
        queue = api.get(f"queues/{name}/")
        assert queue["used"]["cpus"] == queue["guarantee"]["cpus"] == cpus
