"""What the pages show of a small lab, against what its jobs wrote down themselves."""

import os
import signal
from contextlib import ExitStack
from uuid import uuid4

import psutil
import pytest
from playwright.sync_api import expect

from tests import condor_pool
from tests.live import Clusters
from tests.pages.browser import overflows
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(400)
HAS_POOL = condor_pool.is_installed() or os.environ.get("CI")


@pytest.fixture(scope="module")
def live():
    with ExitStack() as stack:
        pool = stack.enter_context(condor_pool.running()) if HAS_POOL else None
        cluster = stack.enter_context(Clusters())("--cpus=2", "--memory=2G", "--gpus=0")
        cluster.add_agent("--cpus=2", "--memory=2G", "--gpus=0", name="plain")
        cluster.add_agent("--cpus=4", "--memory=4G", "--gpus=2", name="cards")
        if pool:
            cluster.add_agent("--htcondor", name="campus", env=pool.env)
        yield cluster


@pytest.fixture
def folder(live):
    """Where jobs write what they found, and wait for a file named `go`."""
    path = live.home.parent / uuid4().hex
    path.mkdir()
    path.chmod(0o777)
    return path


def noting(folder, name, text):
    note = f'echo "{text}" > {folder}/.{name}; mv {folder}/.{name} {folder}/{name}'
    return "sh", "-c", f"{note}; until [ -e {folder}/go ]; do sleep 0.1; done; echo {name} ends"


def noted(path):
    wait_until(path.exists, timeout=120)
    return path.read_text().strip()


def node_of(pid, live):
    """The one whose keeper, which is told its state folder, started this process."""
    [(head,)] = live.query("SELECT name FROM nodes_node ORDER BY id LIMIT 1")
    names = {live.home: head} | {agent.home: agent.name for agent in live.agents}
    words = [word for parent in psutil.Process(int(pid)).parents() for word in parent.cmdline()]
    return next(name for word in words for home, name in names.items() if f"{home}/" in word)


def test_jobs_wait_for_gpus_and_the_pages_say_who_has_which(open_page, submit, folder):
    script = noting(folder, "job$CLUSTERMGR_JOB_ID", "$CUDA_VISIBLE_DEVICES")
    holders = submit(*script, count=2, gpus=1)
    devices = {f"{holders}.{n}": noted(folder / f"job{holders}.{n}") for n in range(2)}
    waiter = submit(*script, gpus=2)

    node = open_page("/cluster/node/cards")
    for job, device in devices.items():
        expect(node.locator("#gpus .tile", has_text=f"GPU {device}")).to_contain_text(f"job {job}")
    page = open_page("/cluster/scheduler")
    expect(page.locator("#metricsoverview")).to_contain_text("GPUs booked 2 of 2")
    default = page.locator(".queues").first.locator("tr", has_text="default")
    expect(default).to_contain_text("100% of GPUs")
    expect(default.locator("td.number")).to_have_text(["100%", "2", "1"])
    page.goto(f"/cluster/app/{waiter}.0")
    expect(page.locator(".byline .badge")).to_have_text("ACCEPTED idle")
    expect(page.locator("#why")).to_contain_text("2 GPUs")
    assert not (folder / f"job{waiter}.0").exists()

    (folder / "go").touch()
    expect(page.locator("#why")).to_have_text("It has completed.")
    assert noted(folder / f"job{waiter}.0") == "0,1"
    expect(page.locator("#used")).to_contain_text("on devices 0, 1")
    expect(node.locator("#gpus .mark")).to_have_text(["free", "free"])


def test_each_rank_is_shown_on_the_node_where_it_ran(open_page, submit, folder, live):
    cluster = submit(*noting(folder, "rank$NODE_RANK", "$$"), nodes=3, cpus=2)
    nodes = [node_of(noted(folder / f"rank{rank}"), live) for rank in range(3)]
    page = open_page(f"/cluster/app/{cluster}.0")
    expect(page.locator("#why")).to_have_text(f"Running on {', '.join(nodes)}.")
    page.get_by_role("link", name="Attempt 1").click()
    expect(page.locator("#containers [href*='/node/']")).to_have_text(nodes)
    (folder / "go").touch()
    expect(page.locator("#containers .badge")).to_have_text(["COMPLETE ended"] * 3)
    page.locator("#containers tbody th a").last.click()
    expect(page.locator(".output")).to_have_text("rank2 ends")


@pytest.mark.skipif(not HAS_POOL, reason="needs HTCondor, which .ci/run installs")
def test_a_pools_job_is_shown_on_the_machine_that_the_pool_chose(open_page, submit):
    slot = 'sed -n \'s/^Name = "\\(.*\\)"/\\1/p\' "$_CONDOR_MACHINE_AD"'
    cluster = submit("/bin/sh", "-c", slot, label="htcondor", memory_mib=100)
    page = open_page(f"/cluster/app/{cluster}.0")
    expect(page.locator("#why")).to_have_text("It has completed.", timeout=180_000)
    expect(page.locator(".output")).to_contain_text("@")
    host = page.locator(".output").text_content().strip().partition("@")[2]
    page.get_by_role("link", name="campus").click()
    expect(page.locator(".byline")).to_contain_text("HTCondor pool")
    expect(page.locator("#recent tr", has_text=f"{cluster}.0")).to_contain_text(host)
    expect(page.locator("#machines")).to_contain_text(host)


def test_a_frozen_agents_node_is_silent_until_it_thaws(open_page, live):
    page, agent = open_page("/cluster/nodes"), live.agents[0]
    row = page.locator("#nodes tr", has_text=agent.name)
    agent.process.send_signal(signal.SIGSTOP)
    # Three heartbeats would take most of a minute.
    skip_ahead = """
        UPDATE nodes_node SET heard_at_listening_seconds = listening_seconds - 100
        FROM nodes_installation WHERE name = %s RETURNING silent_since"""
    try:
        wait_until(lambda: live.query(skip_ahead, [agent.name])[0][0])
        expect(row.locator(".badge")).to_have_text("RUNNING silent")
        [(heard,)] = live.query("SELECT heard_at FROM nodes_node WHERE name = %s", [agent.name])
        shown = row.locator("time").evaluate("time => Date.parse(time.dateTime) / 1000")
        assert shown == int(heard.timestamp())
    finally:
        agent.process.send_signal(signal.SIGCONT)
    expect(row.locator(".badge")).to_have_text("RUNNING")


def test_no_table_is_cut_off_on_a_laptop_or_a_phone(open_page, submit):
    values = {"variables": ["sample"], "items": [["/data/" + "long" * 40]] * 3}
    failed = submit("sh", "-c", "exit 3", name="n" * 100, gpus=1, **values)
    submit("true", hold=True, nodes=2, gpus=0, memory_mib=1536)
    page = open_page(f"/cluster/job-clusters/{failed}")
    expect(page.locator("#troubles")).to_contain_text("3 jobs failed")
    paths = [link.get_attribute("href") for link in page.locator(".side [href^='/cluster']").all()]
    paths += [page.url, f"/cluster/app/{failed}.0", "/cluster/node/cards", "/cluster/queue/default"]
    for path in paths:
        page.goto(path)
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 740})
            assert not overflows(page), width
