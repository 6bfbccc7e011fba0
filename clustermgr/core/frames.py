"""What travels through a tunnel: a byte stream between a client and something inside a container.

    GET /api/v1/tunnels/JOB/open/   the client's WebSocket, which waits at that server
    GET /agent/tunnels/ID           the agent's, dialled when a sync brings it a `Call`

The server only copies frames. Each is one binary message: its kind in a byte, then its data. The
client speaks first, with OPEN. The last frame to reach it is EXIT or PROBLEM; a tunnel that ends
without either was cut. The node then waits for the client to close, or a slow reader would lose
the last of its output.
"""

from enum import IntEnum, StrEnum

import msgspec
from msgspec import Struct

MAX_DATA_BYTES = 2**20
MAX_FRAME_BYTES = MAX_DATA_BYTES + 1
# The server pings this often, so that a proxy sees life on a silent terminal.
PING_SECONDS = 20
# The `field` of the error that a plain GET gets, where a WebSocket would have been let in.
NOT_UPGRADED_FIELD = "Upgrade"


class Purpose(StrEnum):
    ATTACH = "attach"  # the terminal of an interactive job
    EXEC = "exec"  # a new process
    FORWARD = "forward"  # a port on the job's loopback


class Frame(IntEnum):
    # From the client
    OPEN = 0  # an Open
    INPUT = 1
    END_OF_INPUT = 2
    RESIZE = 3  # a Window
    SIGNAL = 4  # a name such as INT, since numbers differ between systems
    # From the node
    READY = 5  # a Ready
    OUTPUT = 6
    ERROR_OUTPUT = 7
    END_OF_OUTPUT = 8  # the port's other end has stopped writing, and may still read
    EXIT = 9  # an Exit. For a port, both ends have finished
    # From the node or the server
    PROBLEM = 10  # a Problem


class Window(Struct):
    rows: int = 24
    columns: int = 80


class Open(Struct, kw_only=True, omit_defaults=True):
    """Unknown fields are ignored, as in the agents' messages."""

    command: list[str] = []  # empty: the account's shell
    through_shell: bool = False  # the one word of `command` is a line for that shell, as in ssh
    outside_image: bool = False  # for a helper, such as sftp-server, that only the node has
    env: dict[str, str] = {}  # on top of the job's
    window: Window | None = None  # None: pipes, and no terminal
    offset: int | None = None  # how much of the terminal's output the client has. None: nothing


class Ready(Struct, omit_defaults=True):
    offset: int = 0  # where, in all that the terminal ever showed, the next OUTPUT starts


class Exit(Struct, omit_defaults=True):
    exit_code: int | None = None
    signal: int | None = None


class Problem(Struct, omit_defaults=True):
    message: str
    passing: bool = False  # opening it again may work


def pack(kind: Frame, data: bytes | Struct = b"") -> bytes:
    return bytes([kind]) + (msgspec.json.encode(data) if isinstance(data, Struct) else data)
