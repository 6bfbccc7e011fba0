"""The private PostgreSQL, which lives in the state folder and listens on a Unix socket only."""

import errno
import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote

import psutil

from clustermgr.core import locks
from clustermgr.core.errors import Refused
from clustermgr.core.sharing import network_mount
from clustermgr.launcher import programs
from clustermgr.launcher.home import Home

ROLE = DATABASE = "clustermgr"
SOCKET_NAME = ".s.PGSQL.5432"
LONGEST_SOCKET_PATH = 107
LOG_BYTES = 10 * 2**20
USUAL_CONNECTIONS = 100
ACCOUNTS = ("postgres", "clustermgr-db")

TUNING = {
    "listen_addresses": "",
    "port": 5432,
    "unix_socket_permissions": "0700",
    "shared_buffers": "128MB",
    # At logout, systemd deletes an account's POSIX shared memory, even from under a server.
    "dynamic_shared_memory_type": "mmap",
    "max_logical_replication_workers": 0,  # or their launcher idles in a process of its own
    "work_mem": "16MB",
    "max_wal_size": "1GB",
    "random_page_cost": 1.1,
    # Compiling a query takes longer than any of ours takes to run.
    "jit": "off",
    # A queue's rows are rewritten within seconds, so its small partial indexes fill with dead
    # entries long before a fifth of the table has changed, which is when the default vacuums.
    "autovacuum_naptime": "30s",
    "autovacuum_vacuum_scale_factor": 0.02,
    "autovacuum_analyze_scale_factor": 0.05,
    "autovacuum_vacuum_cost_limit": 2000,
    # A failed statement may hold a job's environment.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}


class Postgres:
    """Runs for as long as some process uses it.

    As root, it runs under an unprivileged account that may not pass through the state folder or
    the folders above it. So it inherits an open descriptor of its own folder, and knows that
    folder only as /proc/self/fd/N.
    """

    def __init__(
        self, home: Home, *, durable: bool = True, connections: int = USUAL_CONNECTIONS
    ) -> None:
        self.home = home
        self.durable = durable
        self.connections = connections
        self.folder = home.path / "postgresql"
        self.data = self.folder / "data"
        self.log = home.path / "logs" / "postgresql.log"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        host = str(self.folder)
        if len(os.fsencode(self.folder / SOCKET_NAME)) > LONGEST_SOCKET_PATH or "," in host:
            host = _short_name(self.home.folder("postgresql"), os.getpid())
        return f"postgres://{ROLE}@/{DATABASE}?host={quote(host)}&port=5432"

    @property
    def major(self) -> int | None:
        """The version that wrote the data, if there is any."""
        marker = self.data / "PG_VERSION"
        return int(marker.read_text()) if marker.exists() else None

    @cached_property
    def programs(self) -> programs.Programs:
        if self.major is None:
            return programs.newest(self.home)
        return programs.for_data(self.home, self.data, self.major)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Start it if need be, and afterwards stop it unless another process uses it too."""
        if mount := network_mount(self.folder):
            raise Refused(
                f"The state folder {self.home.path} is on a network file system ({mount}), where "
                "a database can be corrupted. Set CLUSTERMGR_HOME to a folder on a local disk."
            )
        try:
            with locks.holding(self.home.lock("postgresql-users"), shared=True):
                self.start()
                yield
        finally:
            self.stop_if_unused()

    def stop_if_unused(self) -> None:
        with locks.holding_if_free(self.home.lock("postgresql-users")) as unused:
            if unused:
                self.stop()

    def start(self) -> None:
        """Return once it takes connections, whoever started it."""
        with self.home.naming_a_full_disk(), locks.holding(self.home.lock("postgresql-start")):
            if self.major is None:
                self._initialise()
            # One that is running may be on its way in or out.
            while self.process() and not self._is_ready():
                time.sleep(0.01)
            if self.process() is None:
                self._launch()

    def stop(self) -> None:
        if process := self.process():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGINT)
                process.resume()
            while self._is_ours(process):
                time.sleep(0.01)
        if self._child:  # interrupted early, it has not yet written its pid file
            self._child.terminate()
            self._child.wait()

    def process(self) -> psutil.Process | None:
        """The postmaster, if it runs."""
        try:
            process = psutil.Process(int(self._pid_file()[0]))
        except (IndexError, ValueError, psutil.NoSuchProcess):
            return None
        return process if self._is_ours(process) else None

    def _launch(self) -> None:
        _ = self.programs  # refuses another major version before anything is touched
        self._end_leftovers()
        if self.log.exists() and self.log.stat().st_size > LOG_BYTES:
            self.log.replace(self.log.with_suffix(".old"))
        self._child = self._spawn("postgres", "-D", "{folder}/data", *self._options())
        while not self._is_ready():
            if self._child.poll() is not None:
                raise self._failure("start")
            time.sleep(0.01)

    def _is_ours(self, process: psutil.Process) -> bool:
        try:
            return process.name() == "postgres" and process.cwd() == str(self.data)
        except psutil.Error:
            return False

    def _is_ready(self) -> bool:
        return self.process() is not None and "ready" in self._pid_file()[7:]

    def _pid_file(self) -> list[str]:
        try:
            text = (self.data / "postmaster.pid").read_text()
        except FileNotFoundError:
            return []
        return [line.strip() for line in text.splitlines()]

    def _end_leftovers(self) -> None:
        """Clear what a killed postmaster left: backends in mid-query, and its lock files.

        PostgreSQL would trust those files if their pid belongs to a zombie or has been reused.
        """
        if not self._pid_file():
            return
        while leftovers := [each for each in psutil.process_iter() if self._is_ours(each)]:
            for process in leftovers:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.01)
        (self.folder / f"{SOCKET_NAME}.lock").unlink(missing_ok=True)
        (self.data / "postmaster.pid").unlink()

    def _initialise(self) -> None:
        # Build beside the final place, so that an interrupted run leaves no half-made database.
        draft = self.home.folder("postgresql") / "new"
        shutil.rmtree(draft, ignore_errors=True)
        if os.geteuid() == 0:
            account = _unprivileged_account()
            os.chown(self.folder, account.pw_uid, account.pw_gid)
        options = ["--auth=trust", f"--username={ROLE}", "--encoding=UTF8", "--locale=C"]
        if self._spawn("initdb", "-D", "{folder}/new", "--no-sync", *options).wait():
            raise self._failure("make its data folder")
        single_user = ["--single", "-D", "{folder}/new", "-F", "-c", "exit_on_error=on", "postgres"]
        creation = self._spawn("postgres", *single_user)
        creation.communicate(f"CREATE DATABASE {DATABASE}\n".encode())
        if creation.returncode:
            raise self._failure("make its database")
        if self.durable and self._spawn("initdb", "-D", "{folder}/new", "--sync-only").wait():
            raise self._failure("write its data folder to disk")
        draft.rename(self.data)

    def _options(self) -> list[str]:
        fsync = "on" if self.durable else "off"
        chosen = {**TUNING, "unix_socket_directories": "{folder}", "fsync": fsync}
        chosen["max_connections"] = self.connections
        return [f"--{name}={value}" for name, value in chosen.items()]

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        owner = self.folder.stat()
        as_root = os.geteuid() == 0
        self.home.folder("logs")
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            with self.log.open("ab") as log:
                return subprocess.Popen(
                    [
                        self.programs.folder / program,
                        *(each.format(folder=f"/proc/self/fd/{folder}") for each in arguments),
                    ],
                    stdin=subprocess.PIPE if "--single" in arguments else subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    cwd="/",
                    env={"PATH": os.defpath, "TZ": "UTC"},
                    pass_fds=[folder],
                    start_new_session=True,
                    user=owner.st_uid if as_root else None,
                    group=owner.st_gid if as_root else None,
                    extra_groups=[] if as_root else None,
                )
        finally:
            os.close(folder)

    def _failure(self, action: str) -> Exception:
        lines = self.log.read_text(errors="replace").splitlines()
        # initdb deletes what it had made, after which the disk no longer looks full.
        if self.major is None and any(os.strerror(errno.ENOSPC) in line for line in lines[-8:]):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        last_lines = "\n".join(lines[-4:])
        return Refused(f"PostgreSQL could not {action}. {self.log} ends with:\n{last_lines}")


@cache
def _short_name(folder: Path, pid: int) -> str:
    """A name for the folder that fits a socket address, good while this process lives."""
    return f"/proc/{pid}/fd/{os.open(folder, os.O_PATH)}"


def _unprivileged_account() -> pwd.struct_passwd:
    for name in ACCOUNTS:
        with suppress(KeyError):
            return pwd.getpwnam(name)
    name = ACCOUNTS[-1]
    try:
        subprocess.run(["useradd", "--system", "--shell", "/bin/false", name], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Refused(
            f'PostgreSQL does not run as root, and the account "{name}" could not be made for it. '
            "Make that account, or run clustermgr as an ordinary user."
        ) from error
    return pwd.getpwnam(name)
