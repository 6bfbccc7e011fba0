import json
import shutil
import time
from datetime import timedelta

import pytest

from clustermgr.core.abilities import TERMS, Ability
from clustermgr.core.messages import GpuUse, NodeStatus
from clustermgr.core.version import VERSION
from clustermgr.launcher import tls
from clustermgr.launcher.doctor import cluster, gpus, machine
from clustermgr.launcher.doctor.findings import clock
from clustermgr.launcher.home import Home
from clustermgr.quotas.models import Kept
from nodes.models import Node


def levels(result):
    return {finding["topic"]: finding["level"] for finding in json.loads(result.stdout)}


def test_a_running_cluster_is_checked_from_end_to_end(live):
    found = levels(live.run("doctor", "--json", check=False))
    assert {"state", "disk", "cgroups", "GPUs", "nodes"} < found.keys()
    for topic in ("server", "clock", "TLS", "database", "retention", "scheduler"):
        assert found[topic] == "ok"


def test_a_refused_token_is_a_problem_and_no_database_is_made_to_find_that(live, start_cluster):
    laptop = start_cluster.unstarted(env={"CLUSTERMGR_URL": live.url, "CLUSTERMGR_TOKEN": "old"})
    result = laptop.run("doctor", check=False)
    assert result.returncode == 1
    assert "refuses your token" in result.stdout
    assert "clustermgr login" in result.stdout
    assert not laptop.home.exists()


def test_a_node_is_checked_against_the_server_that_it_joined(start_cluster):
    node = start_cluster("--listen=127.0.0.1", "--no-agent").add_agent()

    found = levels(node.run("doctor", "--json", check=False))

    assert [found[topic] for topic in ("server", "clock", "TLS")] == ["ok"] * 3
    assert node.run("down").stderr == "Stopped the agent.\n"


def test_nodes_that_need_attention_are_named(pool):
    pool.add_node("fine", enforcement="cgroup v2")
    pool.add_node("loose", enforcement="process tree")
    pool.add_node("gone", enforcement="cgroup v2").go_silent()
    found = list(cluster.nodes(list(Node.objects.all())))
    assert [finding.text.split()[-1] for finding in found] == ["gone.", "loose."]
    assert all(finding.fix for finding in found)


def test_older_agents_and_keepers_are_named_with_what_they_cannot_do(pool):
    but_folders = [each.value for each in Ability if each != Ability.RETURN_FOLDERS]
    pool.add_node("new")
    pool.add_node("a", agent_version="1.0.0", abilities=[])
    pool.add_node("b", agent_version="1.0.0", abilities=[])
    pool.add_node("c", keeper_version="1.0.0", abilities=but_folders)
    known = [(node, node.facts) for node in Node.objects.order_by("name")]

    agents, keeper = (finding.text for finding in cluster.versions(known))

    assert agents.startswith(f"The agent's version is 1.0.0, not {VERSION}, on a, b. They cannot ")
    assert all(terms.deed in agents for terms in TERMS.values())
    assert keeper == (
        f"The keeper's version is 1.0.0, not {VERSION}, on c. It cannot bring back new subfolders."
    )


def test_storage_is_shown_against_the_quotas_and_the_floor(db, settings, django_user_model):
    settings.OUTPUT_QUOTA_MIB, settings.FILES_QUOTA_MIB, settings.FREE_FLOOR_MIB = 100, 200, 1
    for name, mib in (("al", 5), ("bo", 50)):
        user = django_user_model.objects.create(username=name)
        Kept.objects.create(user=user, output_bytes=mib * 2**20, file_bytes=2**20)
    disk, quotas = cluster.storage()
    assert (disk.level, disk.text.endswith("must keep 1 MiB.")) == ("ok", True)
    assert quotas.text == (
        "bo keeps the most: 50 MiB of 100 MiB of output and 1 MiB of 200 MiB of files."
    )

    settings.OUTPUT_QUOTA_MIB, settings.FREE_FLOOR_MIB = 50, 2**40
    disk, quotas = cluster.storage()
    assert (disk.level, quotas.level) == ("problem", "warning")
    assert quotas.text == "At or near the quota: bo (50 MiB of 50 MiB of output)."


def test_the_head_names_the_nodes_whose_clocks_are_wrong(start_cluster, tmp_path):
    head = start_cluster("--cpus=1")
    for name, seconds in (("fast", 7230), ("slow", -3630)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "sitecustomize.py").write_text(
            f"import time\ntime.time = lambda true=time.time: true() + {seconds}\n"
        )
        head.add_agent("--cpus=1", name=name, env={"PYTHONPATH": str(tmp_path / name)})

    found = json.loads(head.run("doctor", "--json", check=False).stdout)

    assert [each["text"] for each in found if each["text"].startswith("The clock")] == [
        "The clock is ahead of the server's on fast (by about 2h).",
        "The clock seems to be behind the server's on slow (by about 1h).",
    ]


@pytest.mark.parametrize(
    ("lead_seconds", "leaving", "verdict"),
    [
        (4, False, None),
        (30, False, "ahead"),
        (-50, False, None),  # a right clock, behind a slow health script and a whole heartbeat
        (-70, False, "behind"),
        (-70, True, None),
    ],
)
def test_an_old_status_is_not_taken_for_a_slow_clock(pool, lead_seconds, leaving, verdict):
    pool.add_node("no-status-yet")
    node = pool.add_node("n1")
    node.sync(status=NodeStatus(), sent_at=time.time() + lead_seconds, leaving=leaving)
    found = list(cluster.clocks(list(Node.objects.all()), heartbeat_seconds=15))
    assert [verdict in finding.text for finding in found] == ([True] if verdict else [])


def test_a_database_that_does_not_sync_and_a_missing_scheduler_are_found(db):
    assert "fsync off" in next(cluster.database()).text
    assert cluster.scheduler().level == "problem"


@pytest.mark.parametrize(
    ("url", "days", "level", "words"),
    [
        ("https://head:8088", 100, "ok", "good until"),
        ("https://other:8088", 100, "warning", "does not name other"),
        ("https://head:8088", 5, "warning", "expires on"),
        ("https://head:8088", 0.5, "problem", "expired on"),
    ],
)
def test_a_certificate_is_judged_by_name_and_age(tmp_path, monkeypatch, url, days, level, words):
    monkeypatch.setattr(tls, "OWN_LIFETIME", timedelta(days=days))
    finding = machine.tls(url, tls.own_certificate(Home(tmp_path), ["head"]).file.read_text())
    assert finding.level == level
    assert words in finding.text


def test_plain_http_is_fine_only_on_loopback():
    assert machine.tls("http://127.0.0.1:8088", None).level == "ok"
    assert machine.tls("http://head:8088", None).level == "warning"


def test_a_wrong_clock_and_a_full_disk_say_how_far_off_they_are(tmp_path, monkeypatch):
    assert clock(-125, "the server").text == "It is 2m 5s behind the server's."
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=300 * 2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    finding = machine.disk(Home(tmp_path / "not yet made"))
    assert (finding.level, finding.text) == ("problem", f"300 MiB is free under {tmp_path}.")


def test_a_card_that_nvml_cannot_see_is_found(tmp_path, monkeypatch):
    def no_driver():
        raise machine.pynvml.NVMLError(machine.pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    card = tmp_path / "0000:01:00.0"
    card.mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    monkeypatch.setattr(machine, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(machine.pynvml, "nvmlInit", no_driver)
    assert "1 NVIDIA card, but NVML says: Driver Not Loaded" in machine.gpus().text


def test_weak_isolation_and_faulty_gpus_are_named_by_node(pool):
    def findings():
        return [(each.level, each.text) for each in gpus.check(Node.objects.order_by("name"))]

    pool.add_node("cpu")
    assert findings() == []
    sound = pool.add_node("a", gpus=2, isolates_gpus=True)
    assert findings() == [("ok", "a: A job can open only the GPUs that it was given.")]
    pool.add_node("b", gpus=1)
    pool.add_node("c", gpus=1, isolates_gpus=True, docker_users="bob")
    sound.sync(status=NodeStatus(gpus=[GpuUse(1, problem="lost")]))
    assert findings() == [
        ("warning", "b: Only CUDA_VISIBLE_DEVICES keeps a job to its own GPUs."),
        ("warning", "c: Docker is open to bob, and its containers can use any GPU."),
        ("warning", "No work goes to the faulty GPU 1 of a."),
    ]


def test_keeping_room_beside_gpus_is_advised_when_cpu_jobs_hold_one_up(pool):
    pool.add_node(cpus=2, gpus=1)
    pool.submit(count=2)
    pool.schedule()
    assert list(gpus.stranded()) == []
    job = pool.submit_job(gpus=1, cpus=2, memory_mib=4096)
    pool.schedule()
    [finding] = gpus.stranded()
    assert finding.text.endswith(f"job cluster {job.cluster_id}.")
    assert finding.fix == "Run `clustermgr queues settings --keep-per-gpu cpus=2,memory=4G`."
