"""What each job holds of the GPUs. One that passes its share is stopped.

No driver can hold a process to a share, so this looks once a second. What it knows is kept in
files, for the next agent.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from clustermgr.agent.local.gpus.cards import Reading
from clustermgr.agent.local.gpus.inventory import Gpus
from clustermgr.core import processes
from clustermgr.core.messages import Report
from clustermgr.core.samples import SAMPLE_SECONDS, GpuReading
from clustermgr.core.states import Ending

LOOK_SECONDS = 1.0
BLIND_LOOKS = 3  # one may only have met a process that was ending
RENUMBERED = "A job still has it under the number that it had before a card came or went."
_UNENFORCED = (
    "Its GPU share was not enforced: this node cannot tell how much each process holds. "
    "An agent in a container needs the host's process ids."
)

logger = logging.getLogger(__name__)


class _Holding(Struct):
    cards: dict[int, str]  # their UUIDs, by the indexes that they had when it was given them
    share_mib: int | None = None
    peak_mib: int = 0
    blind_looks: int = 0

    @property
    def is_over(self) -> bool:
        return self.share_mib is not None and self.peak_mib > self.share_mib


class GpuWatch:
    def __init__(
        self,
        gpus: Gpus,
        folder: Path,
        stop: Callable[[int], None],
    ) -> None:
        self._gpus, self._folder, self._stop = gpus, folder, stop
        self._lock = threading.Lock()
        self._holdings: dict[int, _Holding] = {}
        self._reported: set[int] = set()
        self._ended: set[int] = set()
        self._starters: dict[int, int] = {}  # the pid that each container's processes descend from
        self._recent: dict[tuple[int, int], deque[GpuReading]] = {}  # by container and card
        for file in folder.glob("[0-9]*"):
            with suppress(DecodeError):
                self._holdings[int(file.name)] = json.decode(file.read_bytes(), type=_Holding)

    @property
    def cards_held(self) -> set[int]:
        return {card for holding in self._live().values() for card in self._now(holding).values()}

    @property
    def cards_renumbered(self) -> set[int]:
        """Held, while the server takes others for held: a card went while the agent was away."""
        places = (self._now(holding).items() for holding in self._live().values())
        return {now for pairs in places for then, now in pairs if now != then}

    def start(self, until: threading.Event) -> None:
        """Once the keepers have reported all that they hold."""
        self.forget(self._holdings.keys() - self._reported)
        if self._gpus.devices:
            threading.Thread(target=self._watch, args=[until], daemon=True).start()

    def add(self, container: int, cards: list[int], share_mib: int | None) -> None:
        uuids = {gpu.index: gpu.uuid for gpu in self._gpus.devices if gpu.index in cards}
        with self._lock:
            self._holdings[container] = _Holding(uuids, share_mib)
            self._save(container)

    def forget(self, containers: Collection[int]) -> None:
        with self._lock:
            for container in self._holdings.keys() & containers:
                del self._holdings[container]
                self._reported.discard(container)
                self._ended.discard(container)
                self._starters.pop(container, None)
                (self._folder / str(container)).unlink(missing_ok=True)

    def read(self, container: int, card: int) -> GpuReading:
        """For a sample: how busy the card has been on average, and the peak of the memory."""
        recent = list(self._recent.get((container, card), ()))
        percents = [each.percent for each in recent if each.percent is not None]
        sizes = [each.memory_mib for each in recent if each.memory_mib is not None]
        return GpuReading(
            card, sum(percents) // len(percents) if percents else None, max(sizes, default=None)
        )

    def heard(self, report: Report, starter: int | None = None) -> None:
        """Adds to the report what only we know."""
        if not (holding := self._holdings.get(report.container)):
            return
        self._reported.add(report.container)
        if starter:
            self._starters[report.container] = starter
        report.peak_gpu_memory_mib = holding.peak_mib
        if report.ending:
            self._ended.add(report.container)
            if holding.is_over and report.ending is Ending.STOPPED:
                report.ending = Ending.OUT_OF_GPU_MEMORY
            elif holding.share_mib and holding.blind_looks >= BLIND_LOOKS:
                report.notes = [*report.notes, _UNENFORCED]

    def _live(self) -> dict[int, _Holding]:
        with self._lock:
            return {key: each for key, each in self._holdings.items() if key not in self._ended}

    def _now(self, holding: _Holding) -> dict[int, int]:
        """Each card's index today, by the one that it had."""
        known = {gpu.uuid: gpu.index for gpu in self._gpus.devices}
        cards = holding.cards.items()
        return {then: known[uuid] if uuid else then for then, uuid in cards if uuid in known}

    def _watch(self, until: threading.Event) -> None:
        while not until.wait(LOOK_SECONDS):
            try:
                self._look(self._live())
            except Exception:
                logger.exception("The GPUs' use cannot be read.")

    def _look(self, live: dict[int, _Holding]) -> None:
        readings = self._gpus.read() if live else {}
        by_starter = {pid: key for key in live if (pid := self._starters.get(key))}
        pids = {pid for reading in readings.values() for pid in reading.process_mib}
        owners = {pid: _owner(pid, by_starter) for pid in pids if processes.read(pid)}
        recent = {}
        for container, holding in live.items():
            places = self._now(holding).items()
            own = {then: readings[now] for then, now in places if now in readings}
            held_mib = self._hold_to_share(container, holding, own.values(), owners)
            for card, reading in own.items():
                looks = self._recent.get((container, card)) or deque(maxlen=SAMPLE_SECONDS)
                mib = held_mib if holding.share_mib else reading.memory_used_mib
                looks.append(GpuReading(card, reading.percent, mib))
                recent[container, card] = looks
        self._recent = recent

    def _hold_to_share(
        self,
        container: int,
        holding: _Holding,
        own: Iterable[Reading],
        owners: dict[int, int | None],
    ) -> int | None:
        """Returns the MiB that it holds, if that can be told."""
        seen = [entry for reading in own for entry in reading.process_mib.items()]
        is_blind = any(pid not in owners or mib is None for pid, mib in seen)
        held_mib = sum(mib or 0 for pid, mib in seen if owners.get(pid) == container)
        if holding.blind_looks < BLIND_LOOKS:
            holding.blind_looks = holding.blind_looks + 1 if is_blind else 0
        if held_mib > holding.peak_mib:
            with self._lock:
                holding.peak_mib = held_mib
                self._save(container)
        if holding.is_over:  # each time, as a keeper that was away has not heard
            self._stop(container)
        return held_mib or (None if is_blind else 0)

    def _save(self, container: int) -> None:
        with suppress(OSError, KeyError):  # a full disk, or it has just been forgotten
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / str(container)).write_bytes(json.encode(self._holdings[container]))


def _owner(pid: int, by_starter: Mapping[int, int]) -> int | None:
    while pid not in by_starter:
        if not (process := processes.read(pid)):
            return None
        pid = process.parent
    return by_starter[pid]
