"""A cluster in simulated time, with a network that loses, repeats and delays messages."""

import heapq
import itertools
import random
from datetime import UTC, datetime

import msgspec

from clustermgr.control import membership
from clustermgr.control.sync import can_wait, sync
from clustermgr.core.messages import SyncReply, SyncRequest
from nodes import clock
from nodes.models import Node
from scheduler.loop.passes import Scheduler
from tests.simulation.machine import Machine

REQUEST_TIMEOUT_SECONDS = 3


def over_the_wire(message, shape):
    return msgspec.json.decode(msgspec.json.encode(message), type=shape)


class World:
    def __init__(self, pool, seed):
        self.pool, self.random = pool, random.Random(seed)
        self.now = 1_800_000_000.0
        self.trouble = 0.0  # the chance that a message is lost, and likewise repeated or late
        self.server_down_until = 0
        self.machines, self.runs = [], []
        self._parked = {}
        self._agenda, self._order = [], itertools.count()
        self._pass_due = False

    def wall_clock(self):
        return datetime.fromtimestamp(self.now, UTC)

    def after(self, seconds, action, *args):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, args))

    def add_machine(self, name, **size):
        agent = self.pool.add_node(name, **size)
        self.machines.append(Machine(self, name, agent.node.instance, agent.facts))

    def restart_scheduler(self):
        self.pool.scheduler = Scheduler(self.pool.leadership)

    def run(self, seconds, until=lambda: False):
        """Let time pass. `until` is asked once per tick of the server's clock."""
        end, next_tick = self.now + seconds, self.now
        while self.now < end:
            due = [machine.protocol.due_at for machine in self.machines]
            upcoming = [self._agenda[0][0]] if self._agenda else []
            self.now = max(self.now, min(next_tick, *due, *upcoming))
            if self.now >= next_tick:
                if until():
                    return
                next_tick = self.now + clock.TICK_SECONDS
                self._tick()
            while self._agenda and self._agenda[0][0] <= self.now:
                _, _, action, args = heapq.heappop(self._agenda)
                action(*args)
            for machine in self.machines:
                for request in machine.protocol.requests(self.now, self.now):
                    self._send(_Call(machine, request))

    def changed(self):
        """What NOTIFY does: the scheduler makes a pass soon."""
        if not self._pass_due:
            self._pass_due = True
            self.after(0.02, self._pass)

    def _tick(self):
        if self.now >= self.server_down_until:
            clock.tick()
        membership.sweep()
        self.changed()

    def _pass(self):
        self._pass_due = False
        self.pool.scheduler.run_pass(self.now)
        versions = dict(Node.objects.values_list("name", "version"))
        for call in list(self._parked):
            if versions[call.machine.name] != call.request.version:
                del self._parked[call]
                self._serve(call)

    def _mishap(self):
        return self.random.random() < self.trouble

    def _travel(self):
        return self.random.uniform(0, 5) if self._mishap() else self.random.uniform(0.001, 0.01)

    def _send(self, call):
        waiting = call.protocol.heartbeat_seconds if call.request.wait else 0
        self.after(waiting + REQUEST_TIMEOUT_SECONDS, call.fail, self)
        for _ in range(1 + self._mishap() - self._mishap()):
            self.after(self._travel(), self._serve, call)

    def _serve(self, call):
        if self.now < max(call.machine.cut_off_until, self.server_down_until):
            return
        request = over_the_wire(call.request, SyncRequest)
        reply = sync(Node.objects.get(name=call.machine.name), request)
        if can_wait(request, reply):
            self._parked[call] = True
            self.after(reply.heartbeat_seconds, self._time_out, call)
        else:
            self.changed()
            self._answer(call, over_the_wire(reply, SyncReply))

    def _time_out(self, call):
        if self._parked.pop(call, False):
            self._answer(call, None)

    def _answer(self, call, reply):
        if not self._mishap():
            self.after(self._travel(), call.succeed, self, reply)


class _Call:
    """One HTTP request. Its agent hears of it once: the first answer, or the time-out."""

    def __init__(self, machine, request):
        self.machine, self.protocol, self.request = machine, machine.protocol, request
        self.over = False

    def _is_awaited(self):
        awaited, self.over = not self.over and self.protocol is self.machine.protocol, True
        return awaited

    def succeed(self, world, reply):
        if world.now >= self.machine.cut_off_until and self._is_awaited():
            self.machine.obey(self.protocol.answered(self.request, reply, world.now))

    def fail(self, world):
        if self._is_awaited():
            self.protocol.failed(self.request, world.now)
