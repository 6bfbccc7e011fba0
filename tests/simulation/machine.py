"""A machine in the simulation: the real agent protocol over processes that only pretend to run."""

from dataclasses import dataclass

from msgspec.structs import replace

from clustermgr.agent.protocol import Protocol
from clustermgr.core.messages import Launch, NodeStatus, OutputPiece, Report
from clustermgr.core.resources import Resources
from clustermgr.core.states import Ending, Stream

STANDBY_SECONDS = 1


@dataclass
class Run:
    """What a job itself would write to a file: that it ran, where, and how it ended."""

    launch: Launch
    node: str
    started: float
    ended: float | None = None
    exit_code: int | None = None


class Machine:
    def __init__(self, world, name, instance, facts):
        self.world, self.name, self.instance, self.facts = world, name, instance, facts
        self.cut_off_until = 0
        self.running, self.standbys, self.journal, self.printed = {}, {}, {}, {}
        self.restart_agent()

    def restart_agent(self):
        """The keeper lives on, and tells the new agent all that it remembers."""
        self.protocol = Protocol(self.instance)
        self.protocol.heard(self.journal.values(), self.printed.values(), self.world.now)
        self.protocol.describe(self.facts, NodeStatus(), self.world.now)

    def reboot(self):
        for run in self.running.values():
            run.ended = self.world.now
        self.running, self.standbys, self.journal, self.printed = {}, {}, {}, {}
        self.facts = replace(self.facts, boot_id=f"booted at {self.world.now}")
        self.restart_agent()

    def obey(self, orders):
        for start in orders.starts:
            container = start.launch.container
            if start.launch.standby:
                self.standbys[container] = start
                self.journal[container] = Report(container)
                self.world.after(STANDBY_SECONDS, self._expire, container)
            else:
                self._start(start)
        for change in orders.changes:
            if change.stop:
                self._expire(change.container)
                dying = self.world.random.uniform(0, 2)
                self.world.after(dying, self._end, change.container, Ending.STOPPED, None)
        for container in orders.forget:
            self.journal.pop(container, None)
            self.printed.pop(container, None)

    def _start(self, start):
        launch, now = start.launch, self.world.now
        self.running[launch.container] = run = Run(launch, self.name, now)
        self.world.runs.append(run)
        booked = sum((each.launch.booked for each in self.running.values()), Resources())
        assert booked.fits_in(self.facts.capacity), f"{self.name} is overbooked"
        gpus = [index for each in self.running.values() for index in each.launch.gpus]
        assert len(gpus) == len(set(gpus)), f"a GPU of {self.name} is given twice"

        _, seconds, failures = start.spec().command
        piece = OutputPiece(launch.container, Stream.STDOUT, 0, launch.name.encode())
        self.printed[launch.container] = piece
        self._report(Report(launch.container, started_at=now), [piece])
        exit_code = int(self.world.random.random() < float(failures))
        self.world.after(float(seconds), self._end, launch.container, Ending.EXITED, exit_code)

    def _end(self, container, ending, exit_code):
        if run := self.running.pop(container, None):
            run.ended, run.exit_code = self.world.now, exit_code
            self._report(Report(container, run.started, run.ended, ending, exit_code))
            siblings = [pk for pk, s in self.standbys.items() if s.launch.group == run.launch.group]
            if siblings and ending is Ending.EXITED:
                self._start(self.standbys.pop(siblings[0]))

    def _expire(self, container):
        if self.standbys.pop(container, None):
            self._report(Report(container, ending=Ending.NEVER_STARTED))

    def _report(self, report, output=()):
        self.journal[report.container] = report
        self.protocol.heard([report], output, self.world.now)
