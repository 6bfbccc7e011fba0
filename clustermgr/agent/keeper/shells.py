"""Which shell to give someone, and the variables of an account's own login."""

import os
import signal
import time
from contextlib import suppress

from clustermgr.core.job_variables import CONTAINER
from clustermgr.core.launching import memory_file, spawn_in_session

# Only from inside can we tell which shells an image has.
IN_AN_IMAGE = (
    *("/bin/sh", "-c"),
    'exec "$(command -v "${SHELL:-bash}" || command -v bash || echo /bin/sh)" "$@"',
    "sh",
)
LOGIN_SECONDS = 20
_LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"
_MARK = "clustermgr-variables:"  # a profile may print whatever it likes before this


def usable(env: dict[str, str], account_shell: str) -> str:
    for shell in (env.get("SHELL", ""), account_shell):
        if os.access(shell, os.X_OK) and os.path.basename(shell) not in ("nologin", "false"):
            return shell
    return "/bin/sh"


def login_variables(shell: str, env: dict[str, str], notes: list[str]) -> dict[str, str]:
    """They are read once, so that whatever is later run in the job has them too."""
    given = {name: env[name] for name in ("HOME", "USER", "LOGNAME", CONTAINER) if name in env}
    given |= {"SHELL": shell, "PATH": _LOGIN_PATH}
    # A file, since a pipe would be held open by any daemon that the profile starts.
    with suppress(OSError), memory_file("variables") as printed:
        pid = spawn_in_session(
            shell,
            [f"-{os.path.basename(shell)}", "-c", f"echo {_MARK}; /usr/bin/env -0"],
            given,
            [(os.POSIX_SPAWN_DUP2, printed.fileno(), number) for number in (1, 2)],
        )
        _wait_for(pid)
        printed.seek(0)
        *entries, _ = printed.read().partition(f"{_MARK}\n".encode())[2].split(b"\0")
        if entries:
            pairs = (os.fsdecode(entry).partition("=") for entry in entries)
            return {name: value for name, _, value in pairs if name and name != "_"}
    notes.append(
        f"The job lacks its account's own variables: {shell} did not finish logging in "
        f"within {LOGIN_SECONDS}s, or its profile ended it."
    )
    return given


def _wait_for(pid: int) -> None:
    deadline = time.monotonic() + LOGIN_SECONDS
    while not os.waitpid(pid, os.WNOHANG)[0]:
        if time.monotonic() > deadline:
            os.killpg(pid, signal.SIGKILL)
        time.sleep(0.005)
