"""Each fault breaks something, and returns once the cluster is seen to be over it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.faults.lab import NODE_TIMEOUT_SECONDS, NODES, PATIENCE_SECONDS
from clustermgr.client.connection import retry_while_away
from clustermgr.core.errors import Unreachable
from tests.waiting import wait_until


def kill_server(lab, fault):
    wait_until(lambda: lab.cluster.part("server")).kill()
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


def freeze_scheduler(lab, fault):
    epoch, leader = lab.leader()
    fault.began_at = time.time()
    leader.suspend()
    try:
        _wait_for_successor(lab, fault, epoch)
    finally:
        leader.resume()


def kill_agent(lab, fault):
    machine = lab.machines[fault.node]
    machine.agent.kill()
    machine.agent.start()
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
    machine.agent.start()
    lab.wait_to_hear_from(fault.node)
    wait_until(lambda: machine.keeper() not in (None, keeper))


def short_partition(lab, fault):
    _partition(lab, fault, lambda: time.sleep(fault.chance * NODE_TIMEOUT_SECONDS / 4))


def long_partition(lab, fault):
    _partition(lab, fault, lambda: lab.wait_for_node(fault.node, "LOST"))


def fill_state_disk(lab, fault):
    _fill(lab, fault, lab.machines[fault.node].state)


def fill_scratch_disk(lab, fault):
    _fill(lab, fault, lab.machines[fault.node].scratch)


def _wait_for_answer(lab):
    def answers():
        with suppress(Unreachable):
            return lab.api.get("nodes/")

    wait_until(answers, PATIENCE_SECONDS)


def _wait_for_successor(lab, fault, epoch):
    taken = "SELECT extract(epoch FROM taken_at)::float FROM scheduler_lease WHERE epoch > %s"
    fault.takeover_seconds = lab.wait_for_row(taken, epoch)[0] - fault.began_at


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
    resume = f"nodes/{fault.node}/resume/"
    retry_while_away(lambda: lab.api.post(resume), until=time.monotonic() + PATIENCE_SECONDS)


class Kind(NamedTuple):
    name: str
    inflict: Callable
    target: str  # faults with different targets, or on different nodes, may overlap
    silences_node: bool = False
    kills_jobs: bool = False


KINDS = (
    Kind("kill -9 the server", kill_server, "head"),
    Kind("kill -9 PostgreSQL", kill_postgresql, "head"),
    Kind("kill -9 up", kill_up, "head"),
    Kind("kill -9 the leading scheduler", kill_scheduler, "head"),
    Kind("freeze the leading scheduler", freeze_scheduler, "head"),
    Kind("kill -9 an agent", kill_agent, "processes", silences_node=True),
    Kind("kill -9 a keeper", kill_keeper, "processes", kills_jobs=True),
    Kind("kill -9 an agent and its keeper", kill_agent_and_keeper, "processes", True, True),
    Kind("short partition", short_partition, "network", silences_node=True),
    Kind("partition until LOST", long_partition, "network", silences_node=True),
    Kind("full state disk", fill_state_disk, "disk"),
    Kind("full scratch disk", fill_scratch_disk, "disk"),
)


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


def draw(count, random):
    """From a deck that is shuffled when it runs out, so that even a short run has every kind."""
    kinds = []
    while len(kinds) < count:
        kinds += random.sample(KINDS, len(KINDS))
    return [
        Fault(
            kind,
            node=None if kind.target == "head" else random.choice(NODES),
            chance=random.random(),
            delay_seconds=random.uniform(0, 0.8),
        )
        for kind in kinds[:count]
    ]
