"""Each fault breaks something, and returns once the cluster is seen to be over it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from benchmarks.faults import workload
from benchmarks.faults.lab import NODE_TIMEOUT_SECONDS
from benchmarks.faults.machines import NODES, PATIENCE_SECONDS
from clustermgr.core.errors import Unreachable
from tests.waiting import wait_until

# Seconds. Back by more than the lease and the node time-out, but not so far that a run never ends.
HEAD_STEPS = (-20, -7, 15, 600)
NODE_STEPS = (-3600, -60, -20, 20, 3600)


def kill_server(lab, fault):
    _a_server(lab, fault).kill()
    _wait_for_answer(lab)


def freeze_server(lab, fault):
    server = _a_server(lab, fault)
    server.suspend()
    try:
        time.sleep(fault.chance * NODE_TIMEOUT_SECONDS / 4)
    finally:
        server.resume()
    _wait_for_answer(lab)


def kill_postgresql(lab, fault):
    postmaster = wait_until(lambda: lab.cluster.part("postgres"))
    postmaster.kill()
    wait_until(lambda: lab.cluster.part("postgres") not in (None, postmaster))
    _wait_for_answer(lab)


def kill_up(lab, fault):
    lab.up.kill()
    lab.start_up()


def kill_scheduler(lab, fault):
    epoch, leader = lab.leader()
    fault.began_at = time.time()
    if leader.pid == lab.second_scheduler.process.pid:
        lab.second_scheduler.kill()
        lab.second_scheduler.start()
    else:
        leader.kill()
    _wait_for_successor(lab, fault, epoch)
    lab.wait_for_standby()


def freeze_scheduler(lab, fault):
    epoch, leader = lab.leader()
    fault.began_at = time.time()
    leader.suspend()
    try:
        _wait_for_successor(lab, fault, epoch)
    finally:
        leader.resume()


def fill_head_disk(lab, fault):
    try:
        until = time.monotonic() + 2 + 3 * fault.chance
        while time.monotonic() < until:
            lab.disk.fill()  # again, for what PostgreSQL has given back
            time.sleep(0.2)
    finally:
        lab.disk.empty()
    _wait_for_answer(lab)
    lab.leader()


def step_head_clock(lab, fault):
    """That of PostgreSQL, the servers and the schedulers."""
    lab.clock.step(HEAD_STEPS[int(fault.chance * len(HEAD_STEPS))])
    lab.leader()


def upgrade_head(lab, fault):
    lab.upgrade_head()
    workload.prepare(lab)
    lab.wait_for_standby()


def kill_runners(lab, fault):
    """Each is started again by the loop around it, a few times at most."""
    for process in psutil.process_iter(["cmdline", "name"]):
        is_runner = "clustermgr.dialects.dag" in (process.info["cmdline"] or ())
        if is_runner and process.info["name"] != "sh":
            with suppress(psutil.NoSuchProcess):
                process.kill()


def stop_webhook(lab, fault):
    lab.webhook.is_up = False
    time.sleep(1 + 4 * fault.chance)
    lab.webhook.is_up = True


def step_node_clock(lab, fault):
    lab.machines[fault.node].clock.step(NODE_STEPS[int(fault.chance * len(NODE_STEPS))])
    lab.wait_to_hear_from(fault.node)


def upgrade_agent(lab, fault):
    agent = lab.machines[fault.node].agent
    agent.close()
    agent.env.update(lab.today)
    agent.start()
    lab.wait_to_hear_from(fault.node)


def kill_agent(lab, fault):
    machine = lab.machines[fault.node]
    machine.agent.kill()
    machine.start_agent()
    lab.wait_to_hear_from(fault.node)


def kill_keeper(lab, fault):
    machine = lab.machines[fault.node]
    keeper = wait_until(machine.keeper)
    keeper.kill()
    wait_until(lambda: machine.keeper() not in (None, keeper))


def kill_agent_and_keeper(lab, fault):
    machine = lab.machines[fault.node]
    keeper = wait_until(machine.keeper)
    machine.agent.kill()
    keeper.kill()
    machine.start_agent()
    lab.wait_to_hear_from(fault.node)
    wait_until(lambda: machine.keeper() not in (None, keeper))


def short_partition(lab, fault):
    _partition(lab, fault, lambda: time.sleep(fault.chance * NODE_TIMEOUT_SECONDS / 4))


def long_partition(lab, fault):
    """An idle node whose agent has just left, to be upgraded, is never LOST."""
    gone = "SELECT 1 FROM nodes_node WHERE name = %s AND state IN ('LOST', 'SHUTDOWN')"
    _partition(lab, fault, lambda: lab.wait_for_row(gone, fault.node))


def fill_state_disk(lab, fault):
    _fill(lab, fault, lab.machines[fault.node].state)


def fill_scratch_disk(lab, fault):
    _fill(lab, fault, lab.machines[fault.node].scratch)


def _a_server(lab, fault):
    name = "server 2" if lab.is_current and fault.delay_seconds > 0.4 else "server"
    return wait_until(lambda: lab.cluster.part(name), PATIENCE_SECONDS)


def _wait_for_answer(lab):
    def answers():
        with suppress(Unreachable):
            return lab.api.get("nodes/")

    wait_until(answers, PATIENCE_SECONDS)


def _wait_for_successor(lab, fault, epoch):
    taken = "SELECT extract(epoch FROM taken_at)::float FROM scheduler_lease WHERE epoch > %s"
    taken_at = lab.wait_for_row(taken, epoch)[0]
    fault.takeover_seconds = taken_at - (lab.clock.now() - time.time()) - fault.began_at


def _partition(lab, fault, endure):
    machine = lab.machines[fault.node]
    machine.unplug()
    try:
        endure()
    finally:
        machine.plug()
    lab.wait_to_hear_from(fault.node)


def _fill(lab, fault, disk):
    noticed = "SELECT 1 FROM nodes_node WHERE name = %s AND status_json->>'problem' LIKE %s"

    def is_noticed():
        disk.fill()  # again, for what ended jobs have freed
        return lab.query(noticed, fault.node, f"%{disk.path}%is full%")

    try:
        wait_until(is_noticed, PATIENCE_SECONDS)
        time.sleep(2 * fault.chance)
    finally:
        disk.empty()
    wait_until(lambda: not lab.query(noticed, fault.node, "%is full%"), PATIENCE_SECONDS)
    # As an administrator would. A node that failed to start a job otherwise sits out a minute.
    lab.post(f"nodes/{fault.node}/resume/")


class Kind(NamedTuple):
    name: str
    inflict: Callable
    target: str  # faults with different targets, or on different nodes, may overlap
    silences_node: bool = False
    kills_jobs: bool = False
    fills_disk: bool = False
    is_new: bool = False  # the oldest release was not made to bear it


KINDS = (
    Kind("kill -9 a server", kill_server, "head"),
    Kind("freeze a server", freeze_server, "head"),
    Kind("kill -9 PostgreSQL", kill_postgresql, "head"),
    Kind("kill -9 up", kill_up, "head"),
    Kind("kill -9 the leading scheduler", kill_scheduler, "head"),
    Kind("freeze the leading scheduler", freeze_scheduler, "head"),
    Kind("full disk on the head", fill_head_disk, "head", fills_disk=True, is_new=True),
    Kind("step the head's clock", step_head_clock, "head", is_new=True),
    Kind("kill -9 the DAGs' runners", kill_runners, "laptop", is_new=True),
    Kind("the webhook is down", stop_webhook, "webhook", is_new=True),
    Kind("step a node's clock", step_node_clock, "clock", is_new=True),
    Kind("kill -9 an agent", kill_agent, "processes", silences_node=True),
    Kind("kill -9 a keeper", kill_keeper, "processes", kills_jobs=True),
    Kind("kill -9 an agent and its keeper", kill_agent_and_keeper, "processes", True, True),
    Kind("short partition", short_partition, "network", silences_node=True),
    Kind("partition until LOST", long_partition, "network", silences_node=True),
    Kind("full state disk", fill_state_disk, "disk", fills_disk=True),
    Kind("full scratch disk", fill_scratch_disk, "disk", fills_disk=True),
)
UPGRADE_HEAD = Kind("upgrade the head", upgrade_head, "head")
UPGRADE_AGENT = Kind("upgrade an agent", upgrade_agent, "processes", silences_node=True)
_ON_NO_NODE = ("head", "laptop", "webhook")


@dataclass
class Fault:
    kind: Kind
    node: str | None
    chance: float = 0  # from 0 to 1: how long it lasts, where that is a choice
    delay_seconds: float = 0  # after its batch of jobs begins to be submitted
    began_at: float | None = None
    over_at: float | None = None
    takeover_seconds: float | None = None

    def __str__(self):
        return f"{self.kind.name} ({self.node})" if self.node else self.kind.name

    def inflict(self, lab):
        time.sleep(self.delay_seconds)
        self.began_at = time.time()
        try:
            self.kind.inflict(lab, self)
        finally:
            self.over_at = time.time()


def draw(count, random, *, from_release=False):
    """From a deck that is shuffled when it runs out, so that even a short run has every kind.

    From the oldest release, the head is upgraded after a fifth, and then all agents but the last.
    """

    def deal(kinds, count):
        decks = (random.sample(kinds, len(kinds)) for _ in range(count // len(kinds) + 1))
        return [(kind, random.choice(NODES)) for deck in decks for kind in deck][:count]

    dealt = []
    if from_release:
        dealt = deal([kind for kind in KINDS if not kind.is_new], count // 5)
        dealt += [(UPGRADE_HEAD, None), *((UPGRADE_AGENT, node) for node in NODES[:-1])]
    return [
        Fault(
            kind,
            node=None if kind.target in _ON_NO_NODE else node,
            chance=random.random(),
            delay_seconds=random.uniform(0, 0.8),
        )
        for kind, node in dealt + deal(KINDS, count - len(dealt))
    ]
