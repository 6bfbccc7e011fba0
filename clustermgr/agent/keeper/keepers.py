"""The agent's side of its keepers.

A keeper cannot hand over its children, so it is replaced by starting another beside it. The one
of the agent's own version gets every new task. Any other still hears about the containers that it
holds. Once the last of those is forgotten the agent hangs up, and that keeper exits by itself.
"""

import logging
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from clustermgr.agent.keeper import folders, journal
from clustermgr.agent.keeper.connect import Greeted, connect, connect_if_running
from clustermgr.agent.keeper.inside import doors
from clustermgr.agent.keeper.wire import ABILITIES, Channel, FromKeeper, ToKeeper, socket_address
from clustermgr.core.abilities import Ability
from clustermgr.core.errors import ClusterError, Refused
from clustermgr.core.messages import Call, Report
from clustermgr.core.states import Ending
from clustermgr.core.version import VERSION

RETRY_SECONDS = 0.5
DOOR_SECONDS = 10

logger = logging.getLogger(__name__)


class Introduction(Struct):
    """What a keeper says of itself."""

    pid: int
    version: str
    abilities: list[str]
    enforcement: str
    denies_devices: bool

    @property
    def is_up_to_date(self) -> bool:
        return self.version == VERSION and ABILITIES.issubset(self.abilities)


class _Keeper:
    """Whichever process has one folder: a keeper, and after its death its successor."""

    introduction: Introduction

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.channel: Channel[FromKeeper] | None = None
        self.problem = ""
        self.live: dict[int, float | None] = {}  # and when each started
        self.ended: set[int] = set()  # and not yet forgotten
        self.let_go = threading.Event()

    def send(self, orders: ToKeeper) -> None:
        """If it has just died, its successor's first message shows what never arrived."""
        self.live |= {task.container: None for task in orders.tasks}
        self.ended.difference_update(orders.forget)
        if self.channel:
            self.channel.send(orders)

    def greeted(self, channel: Channel[FromKeeper], hello: FromKeeper) -> None:
        """Adds an end to `hello` for each container that it should have named."""
        self.channel, self.problem = channel, ""
        self.introduction = Introduction(
            hello.pid, hello.version, hello.abilities, hello.enforcement, hello.denies_devices
        )
        for container in self.live.keys() - {report.container for report in hello.reports}:
            if self.live[container]:
                message = "its node's record of it was deleted"
                hello.reports.append(Report(container, ending=Ending.LOST, message=message))
            else:  # the keeper journals before it spawns
                hello.reports.append(Report(container, ending=Ending.NEVER_STARTED))
        self.heard(hello)

    def heard(self, news: FromKeeper) -> None:
        for report in news.reports:
            if report.ending:
                self.live.pop(report.container, None)
                self.ended.add(report.container)
            else:
                self.live[report.container] = report.started_at

    def hang_up(self) -> None:
        self.let_go.set()
        if self.channel:
            with suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_RDWR)


class Keepers:
    """`on_news` is called on any thread, but never from `send`, and never under our lock."""

    def __init__(
        self, state: Path, *, cgroups: bool, on_news: Callable[[FromKeeper], None]
    ) -> None:
        self._state, self._cgroups, self._on_news = state, cgroups, on_news
        self._lock = threading.Lock()  # over every _Keeper, and the list
        self._outgoing: list[_Keeper] = []

    @property
    def current(self) -> Introduction:
        """The keeper that gets new tasks."""
        return self._current.introduction

    @property
    def pids(self) -> list[int]:
        return [keeper.introduction.pid for keeper in (self._current, *self._outgoing)]

    @property
    def problem(self) -> str:
        return self._current.problem

    def usable(self, agents_abilities: Iterable[Ability]) -> set[Ability]:
        """What the agent and the current keeper can do together."""
        return set(agents_abilities) - ABILITIES.difference(self.current.abilities)

    def open(self) -> None:
        """Before returning, pass on all that every keeper holds."""
        found: dict[Path, Greeted] = {}
        for folder in folders.existing(self._state):
            if greeted := connect_if_running(folder):
                found[folder] = greeted
            elif journal.read(folder).containers:  # only a keeper can clear up after one
                found[folder] = connect(folder, cgroups=self._cgroups)
        keepers = [self._meet(folder, greeted) for folder, greeted in found.items()]
        up_to_date = [keeper for keeper in keepers if keeper.introduction.is_up_to_date]
        self._current = up_to_date[0] if up_to_date else self._start_beside(keepers)
        self._outgoing = [keeper for keeper in keepers if keeper is not self._current]
        for keeper in (self._current, *self._outgoing):
            threading.Thread(target=self._follow, args=[keeper], daemon=True).start()
        with self._lock:
            self._let_go_of_the_finished()

    def send(self, orders: ToKeeper) -> None:
        with self._lock:
            if self._outgoing:
                for keeper in self._outgoing:  # each ignores what is said of others' containers
                    keeper.send(replace(orders, tasks=[]))
                self._let_go_of_the_finished()
            self._current.send(orders)

    def open_tunnel(self, call: Call) -> socket.socket:
        """A socket that carries the tunnel's frames, each with its length. Raises Refused."""
        with self._lock:
            everyone = (self._current, *self._outgoing)
            keeper = next((each for each in everyone if call.container in each.live), None)
        if keeper is None:
            raise Refused(doors.ENDED)
        if Ability.TUNNELS not in keeper.introduction.abilities:
            raise Refused(
                f"The job was started by version {keeper.introduction.version}, before its node "
                "was upgraded. Only jobs that have started since can be entered."
            )
        ours, theirs = socket.socketpair()
        with theirs, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as door:
            try:
                door.settimeout(DOOR_SECONDS)
                with socket_address(keeper.folder, doors.NAME) as address:
                    door.connect(address)
                doors.hand_over(door, call, theirs)
            except OSError as error:
                ours.close()
                raise Refused(f"The job's keeper does not answer: {error}.") from None
        return ours

    def close(self) -> None:
        """Their containers keep running."""
        with self._lock:
            for keeper in (self._current, *self._outgoing):
                keeper.hang_up()

    def _meet(self, folder: Path, greeted: Greeted) -> _Keeper:
        keeper = _Keeper(folder)
        keeper.greeted(*greeted)
        self._on_news(greeted[1])
        return keeper

    def _start_beside(self, others: list[_Keeper]) -> _Keeper:
        try:
            folder = folders.first_free(self._state, {other.folder for other in others})
            greeted = connect(folder, cgroups=self._cgroups)
        except (ClusterError, OSError) as error:
            if not others:
                raise
            logger.warning("The old keeper stays until the agent is started again: %s", error)
            return others[0]
        return self._meet(folder, greeted)

    def _let_go_of_the_finished(self) -> None:
        for keeper in self._outgoing:
            if not (keeper.live or keeper.ended):
                keeper.hang_up()
        self._outgoing = [keeper for keeper in self._outgoing if not keeper.let_go.is_set()]

    def _follow(self, keeper: _Keeper) -> None:
        while channel := keeper.channel:
            with channel.socket, suppress(EOFError):
                try:
                    while True:
                        news = channel.receive_one()
                        with self._lock:
                            keeper.heard(news)
                        self._on_news(news)
                finally:
                    with self._lock:
                        keeper.channel = None
            self._reconnect(keeper)

    def _reconnect(self, keeper: _Keeper) -> None:
        while not keeper.let_go.is_set():
            logger.warning("%s", keeper.problem or "The keeper is gone. Starting another.")
            try:
                channel, hello = connect(keeper.folder, cgroups=self._cgroups)
            except (ClusterError, OSError) as error:
                keeper.problem = str(error)
                keeper.let_go.wait(RETRY_SECONDS)
                continue
            with self._lock:
                if keeper.let_go.is_set():
                    channel.socket.close()
                    return
                keeper.greeted(channel, hello)
            self._on_news(hello)
            return
