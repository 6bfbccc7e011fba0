"""A lab's rules, stated on the command line and felt by three users on two real agents."""

import getpass
import os
from collections import Counter

import pytest

from clustermgr import Client
from tests.live import Clusters
from tests.scheduler.queues.files import TWO_QUEUES, capacity_file
from tests.terminal import Terminal
from tests.waiting import wait_until

FOUR_LINES = (
    "queues add vision --share 60% --allow @vision --default-for @vision",
    "queues edit root --max-per-user gpus=2 --max-time 48h --default-time 4h",
    "users edit alice --group vision",
    "queues settings --preemption on",
)
SLEEP = "--memory 1G -- sleep 600"


class Lab:
    def __init__(self, cluster):
        self.cluster, self.admin = cluster, Terminal(cluster.home)
        self.alice, self.bob, self.carol = map(self._user, ("alice", "bob", "carol"))

    def _user(self, name):
        terminal = Terminal(self.cluster.home.with_name(name))
        terminal(f"login {self.admin.json(f'users add {name}')['code']}")
        return terminal

    def wait_for(self, **running):
        """Until each user has so many running jobs."""
        live = (
            "SELECT username FROM jobs_application a JOIN jobs_jobcluster c ON c.id = cluster_id "
            "JOIN auth_user u ON u.id = c.owner_id WHERE a.state = 'RUNNING'"
        )
        wait_until(lambda: Counter(name for (name,) in self.cluster.query(live)) == running)

    def clear(self):
        for (cluster,) in self.cluster.query(
            "SELECT id FROM jobs_jobcluster WHERE ended_at IS NULL"
        ):
            self.admin(f"rm {cluster}")
        self.wait_for()


@pytest.fixture(scope="module")
def ruled():
    with Clusters() as start:
        cluster = start("--no-agent")
        account = "nobody" if os.geteuid() == 0 else getpass.getuser()
        for _ in range(2):
            cluster.add_agent("--cpus=5", "--memory=10G", "--gpus=3", "--shared-account", account)
        quick = "preemption_notice_seconds = 0.2, preemption_interval_seconds = 0.2"
        lab = Lab(cluster)
        lab.admin("queues")
        cluster.query(f"UPDATE scheduler_schedulersettings SET {quick}")
        lab.said = "".join(lab.admin(line).stdout for line in FOUR_LINES)
        yield lab


@pytest.fixture
def lab(ruled, monkeypatch):
    monkeypatch.chdir(ruled.cluster.home.parent)
    yield ruled
    ruled.clear()


def test_two_gpus_each_and_more_only_while_they_are_idle(lab):
    assert "Each user may have at most 2 GPUs in all queues together." in lab.said
    sweep = lab.alice.submit(f"--array 3 --gpus 1 {SLEEP}")
    spare = lab.carol.submit(f"--array 4 --gpus 1 --preemptible {SLEEP}")
    lab.wait_for(alice=2, carol=4)
    why = f"at the cap of 2 GPUs, with 2 jobs of job cluster {sweep}"
    wait_until(lambda: why in lab.alice(f"why {sweep}.2").stdout)
    shown = " ".join(lab.alice("queues show").stdout.split())
    assert shown.startswith("Queue root.vision, where the jobs of alice go")
    assert "GPUs per user 2 GPUs 2 GPUs in all queues together" in shown
    assert "The cap of bob is 2 GPUs" in lab.bob(f"run --gpus 3 {SLEEP}", status=1).stderr

    lab.bob.submit(f"--gpus 2 {SLEEP}")
    lab.wait_for(alice=2, bob=1, carol=2)
    assert sorted(lab.carol.statuses(spare)) == ["IDLE", "IDLE", "RUNNING", "RUNNING"]

    assert "alice may have 3 GPUs" in lab.admin("users edit alice --max gpus=3 --until +1d").stdout
    lab.wait_for(alice=3, bob=1, carol=1)
    assert "gpus=3, until" in lab.admin("users").stdout
    lab.admin("users edit alice --max none")


def test_nothing_runs_past_48_hours(lab):
    job = f"{lab.bob.submit(SLEEP)}.0"

    assert lab.bob.json(f"show {job}")["time_limit_seconds"] == 4 * 3600
    for line in (f"run --time 49h {SLEEP}", f"edit {job} --time 49h"):
        assert "for 2d at most" in lab.bob(line, status=1).stderr
    lab.admin(f"edit {job} --time 72h")
    assert lab.bob.json(f"show {job}")["time_limit_seconds"] == 72 * 3600


def test_vision_gets_its_60_percent_back_and_is_closed_to_others(lab):
    assert "may not submit" in lab.bob(f"run --queue vision {SLEEP}", status=1).stderr
    lab.bob.submit(f"--array 10 {SLEEP}")
    lab.wait_for(bob=10)

    lab.alice.submit(f"--array 10 {SLEEP}")

    lab.wait_for(alice=6, bob=4)


def test_a_licence_is_shared_by_all_users(lab):
    lab.admin("queues settings --limit matlab=3")
    lab.bob.submit(f"--uses matlab=2 {SLEEP}")
    lab.wait_for(bob=1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLUSTERMGR_HOME", str(lab.carol.home))
        sweep = Client().run(["sleep", "600"], array=2, uses="matlab", time="1h").id

    lab.wait_for(bob=1, carol=1)
    wait_until(lambda: "3 of 3 are in use" in lab.carol(f"why {sweep}.1").stdout)
    assert "no longer a limit on matlab" in lab.admin("queues settings --limit matlab=none").stdout
    lab.wait_for(bob=1, carol=2)


def test_a_queue_is_tried_added_stopped_started_and_retired(lab):
    assert "Nothing was changed" in lab.admin("queues add settings --dry-run").stderr
    lab.bob("queues add settings", status=1)
    lab.admin("queues add settings --max-time 1h")  # whose name is also a route's
    assert "no longer" not in lab.admin("queues edit settings --max-time 2h").stdout
    assert "more than 2d" in lab.admin("queues edit settings --max-time none").stdout

    lab.admin("queues stop settings")
    assert "is stopped" in lab.bob(f"run --queue settings {SLEEP}", status=1).stderr
    assert "takes jobs again" in lab.admin("queues start settings").stdout
    assert "root.default gets 40%" in lab.admin("queues retire settings").stdout


def test_queues_are_imported_listed_and_exported(lab):
    cli, ours = lab.admin, lab.admin("queues export").stdout
    file = capacity_file(TWO_QUEUES + "node-locality-delay = 40")

    trial = cli("queues import - --dry-run", input=file)
    assert "add queue root.ml" in trial.stdout
    assert "Not honoured: node-locality-delay" in trial.stderr
    assert "drops the caps per user of root" in trial.stderr
    assert "already as the file says" in cli("queues import -", input=ours).stderr

    cli("queues import -", input=file)
    assert cli("queues").stdout.splitlines()[-1].split()[:4] == ["ml", "RUNNING", "60%", "100%"]
    wrong = cli("queues import -", input=file.replace(b">60<", b">6<"), status=2)
    assert wrong.stderr.count("\n") == 1
    cli("queues import -", input=ours)
    assert cli("queues export").stdout == ours


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("queues edit root", "Say what to change"),
        ("queues edit root --max-per-user gpu=2", '"gpu" is not one of gpus, cpus'),
        ("queues edit root --max-per-user gpus=2 --max-per-user gpus=3", "given twice"),
        ("queues edit root --max-per-user memory=64", "is not a size"),
        ("queues edit root --max-time 48", "is not a duration"),
        ("queues edit root --max-time 0s", '"none" takes the rule away'),
        ("queues settings --limit matlab", "such as matlab=2"),
        ("queues settings --keep-per-gpu gpus=1", "not one of cpus, memory"),
        ("users edit alice --max gpus=8 --until 2001-01-01", "has passed"),
        ("run --uses matlab=1.5 -- true", "with a whole count"),
    ],
)
def test_a_slip_is_named_before_the_server_is_asked(offline, line, cause):
    assert cause in offline(line, status=2).stderr
