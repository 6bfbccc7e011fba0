"""What the agent, the keeper and its starters say to each other over Unix sockets.

A keeper outlives an upgrade of the agent, so fields may be added here but never changed. One
that an older keeper must not ignore goes with an entry in ABILITIES.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from msgspec import DecodeError, Struct, msgpack

from clustermgr.agent.executor import Delivered
from clustermgr.core import job_variables
from clustermgr.core.abilities import Ability
from clustermgr.core.messages import Desired, Message, OutputPiece, Report
from clustermgr.core.samples import Sample
from clustermgr.core.states import Ending

# Those of a node's abilities that its keeper has a part in.
ABILITIES = frozenset(
    {
        Ability.DISK_LIMIT,
        Ability.INTERACTIVE,
        Ability.OUTPUT_MODE,
        Ability.PROCESS_SETTINGS,
        Ability.SAMPLES,
        Ability.SIGNAL_PER_STOP,
        Ability.STOP_SIGNALS,
        Ability.TUNNELS,
        Ability.WARNING_SIGNAL,
    }
)

LOCK = "keeper.lock"  # one keeper per folder
SOCKET = "keeper.socket"
READ_BYTES = 64 * 1024
# Lets a successor find a job's processes when nothing else is left to tell.
MARKER = job_variables.CONTAINER
UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)  # what decoding can raise
UNREADABLE_TASK = "its node's keeper cannot read what the agent says of it ({})."
_LENGTH_BYTES = 4

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Program(Message):
    """What a starter runs. The keeper passes it on unread."""

    command: list[str]
    env: dict[str, str]
    folder: str
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    downloads: dict[str, str] = {}  # the URL of each file to fetch into the folder
    staged_at: int = 0  # the modification time that marks an input as unchanged
    append: bool = False  # add to the files for stdout and stderr, instead of emptying them
    umask: int | None = None
    limits: dict[str, int] = {}  # as in JobSpec
    interactive: bool = False  # it gets a terminal
    at_home: bool = False  # `folder` is ignored, and `env` goes on top of the account's own
    disk_mib: int | None = None  # the most that `folder` may hold
    into_image: list[str] = []  # what to put before another command, to run it in the job's image


class SlotKind(Struct, frozen=True, omit_defaults=True):
    """Tasks of one kind can follow each other in a slot."""

    cpus: int
    memory_mib: int | None = None
    account: str | None = None  # None: the keeper's own
    downloads: bool = False
    denied_devices: tuple[tuple[int, int], ...] = ()  # character devices, as major and minor


class Task(Message):
    container: int
    name: str
    group: int
    kind: SlotKind
    program: bytes
    grace_seconds: float
    time_limit_seconds: int | None = None
    standby: bool = False
    note: bytes = b""  # the agent's own, kept for it across restarts
    interactive: bool = False
    idle_seconds: int | None = None
    warning_signal: int | None = None
    warning_seconds: int = 0
    warn_first_only: bool = False
    stop_signals: dict[str, int] = {}  # by Desired.stop_kind; "" for any other stop
    success_exit_code: int = 0
    gpus: list[int] = []  # named in its samples, for the agent to add their readings


class ToKeeper(Message):
    tasks: list[Task] = []
    changes: list[Desired] = []
    delivered: list[Delivered] = []
    forget: list[int] = []


class FromKeeper(Message):
    """The first on each connection says all that the keeper holds."""

    reports: list[Report] = []
    output: list[OutputPiece] = []
    notes: dict[int, bytes] = {}
    pid: int = 0
    enforcement: str = ""
    version: str = "1.0.0"  # which did not say
    abilities: list[str] = []  # as text, for a newer keeper has some that we do not know
    denies_devices: bool = False  # if not, a slot's `denied_devices` must be empty
    samples: list[Sample] = []
    starters: dict[int, int] = {}  # of running containers with GPUs: what all theirs descend from


class Exited(Struct, tag=True):
    """The job's first process has ended."""

    status: int
    at: float  # on the monotonic clock


class Done(Struct, tag=True):
    """No process of the job is left."""

    exited: Exited
    cpu_seconds: float
    largest_process_bytes: int  # 0: cannot be told
    notes: list[str] = []
    unwritten: str = ""  # why a file for its output is incomplete


class NotStarted(Struct, tag=True):
    ending: Ending
    message: str


class InUse(Struct, tag=True):
    """Whether any tunnel leads into the job."""

    now: bool


class OverDisk(Struct, tag=True):
    size_bytes: int
    limit_mib: int


FromStarter = Exited | Done | NotStarted | InUse | OverDisk


class Decoder(Protocol[T_co]):
    def decode(self, payload: bytearray, /) -> T_co: ...


class Channel(Generic[T]):
    """Framed messages over a socket. If it is non-blocking, call `flush` when it has room."""

    def __init__(
        self, sock: socket.socket, decoder: Decoder[T], read_bytes: int = READ_BYTES
    ) -> None:
        self.socket, self._read_bytes = sock, read_bytes
        self.unsent = bytearray()
        self._unread = bytearray()
        self._decoder = decoder

    def send(self, message: Struct) -> None:
        self.send_encoded(msgpack.encode(message))

    def send_encoded(self, payload: bytes) -> None:
        self.unsent += frame(payload)
        self.flush()

    def flush(self) -> None:
        """A peer that is gone is left for `receive` to find."""
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()

    def has_news(self) -> bool:
        with suppress(OSError):
            return bool(self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return False

    def receive(self) -> list[T]:
        """Read once, and return the messages that are now whole. Raises EOFError at the end."""
        self._read()
        return [self._decoder.decode(payload) for payload in take_frames(self._unread)]

    def receive_one(self) -> T:
        """Wait for the next message, on a blocking socket."""
        while (payload := take_frame(self._unread)) is None:
            self._read()
        return self._decoder.decode(payload)

    def _read(self) -> None:
        try:
            data = self.socket.recv(self._read_bytes)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._unread += data


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(_LENGTH_BYTES) + payload


def payload_span(data: bytes, start: int) -> tuple[int, int]:
    """Where the payload of the frame at `start` begins, and where it is said to end."""
    begins = start + _LENGTH_BYTES
    return begins, begins + int.from_bytes(data[start:begins])


def take_frame(buffer: bytearray) -> bytearray | None:
    end = _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])
    if len(buffer) < end:
        return None
    payload = buffer[_LENGTH_BYTES:end]
    del buffer[:end]
    return payload


def take_frames(buffer: bytearray) -> Iterator[bytearray]:
    while (payload := take_frame(buffer)) is not None:
        yield payload


@contextmanager
def socket_address(folder: Path, name: str = SOCKET) -> Iterator[str]:
    """A short name for a keeper's socket, as addresses end at 107 bytes and folders do not."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
