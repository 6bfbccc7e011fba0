"""The cluster under test. Make one only inside `isolation`."""

import errno
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import psycopg

from tests.live import CLUSTERMGR, Installation, LiveCluster
from tests.waiting import wait_until

NODES = ("node1", "node2", "node3")
NODE_CPUS = 4
NODE_TIMEOUT_SECONDS = 12
PATIENCE_SECONDS = 90
SERVER_ADDRESS = "10.0.0.100"
SWITCH = "switch"


def shell(*command):
    subprocess.run([*map(str, command)], check=True)


class Program:
    """A command that stays in the foreground. Its log spans its restarts."""

    def __init__(self, installation, log, *arguments, prefix=()):
        self.env, self.log, self.command = installation.env, log, [*prefix, *CLUSTERMGR, *arguments]
        self.process = None

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self):
        assert self.process.poll() is None, f"The {self.log.stem} had already exited by itself"
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(PATIENCE_SECONDS)


class Disk:
    """A file system that is small enough to fill."""

    def __init__(self, path, cleanup):
        self.path = path
        path.mkdir()
        shell("mount", "-t", "tmpfs", "-o", "size=16m,mode=755", "tmpfs", path)
        cleanup.callback(shell, "umount", "--lazy", path)

    def fill(self):
        """Take whatever is free now."""
        with open(self.path / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def empty(self):
        (self.path / "filler").unlink()


class Machine:
    """An agent with its own network namespace and disks."""

    def __init__(self, lab, name, code, cleanup):
        self.name = name
        folder = lab.folder / name
        folder.mkdir()
        self.state, self.scratch = Disk(folder / "state", cleanup), Disk(folder / "tmp", cleanup)
        network = folder / "network"
        network.touch()
        shell("unshare", f"--net={network}", "true")
        cleanup.callback(shell, "umount", network)
        # Not `ip netns exec`, whose fresh /sys would hide the cgroups.
        inside = ("nsenter", f"--net={network}")
        shell("ip", "link", "add", name, "up", "type", "veth", "peer", "eth0", "netns", network)
        shell(*inside, "ip", "address", "add", f"10.0.0.{NODES.index(name) + 1}/24", "dev", "eth0")
        shell(*inside, "ip", "link", "set", "eth0", "up")
        self.plug()

        installation = Installation(self.state.path)
        self.agent = Program(
            installation,
            lab.logs / f"agent-{name}.log",
            *("agent", f"--join={code}", f"--name={name}", f"--scratch={self.scratch.path}"),
            *(f"--cpus={NODE_CPUS}", "--memory=16G", "--gpus=1"),
            prefix=inside,
        )
        (self.state.path / "agent").mkdir(mode=0o700)
        keeper_log = lab.logs / f"keeper-{name}.log"  # off the disk that gets full
        (self.state.path / "agent" / "keeper.log").symlink_to(keeper_log)
        cleanup.callback(installation.run, "down")
        cleanup.callback(self.agent.close)
        self.agent.start()

    def unplug(self):
        """Packets vanish both ways, and the machine is told nothing."""
        shell("ip", "link", "set", self.name, "nomaster")

    def plug(self):
        shell("ip", "link", "set", self.name, "master", SWITCH)

    def keeper(self):
        folder = str(self.state.path / "agent")
        for process in psutil.process_iter(["name", "cmdline"]):
            is_ours = folder in (process.info["cmdline"] or ())
            if is_ours and process.info["name"] == "clustermgr-keep":
                return process
        return None


class Lab:
    def __init__(self, keep_logs_in=None):
        self.keep_logs_in = keep_logs_in

    def __enter__(self):
        with ExitStack() as cleanup:
            self.folder = Path(tempfile.mkdtemp(prefix="clustermgr-faults-")).resolve()
            cleanup.callback(shutil.rmtree, self.folder)
            self.folder.chmod(0o755)
            self.logs = self.folder / "logs"
            self.logs.mkdir()
            if self.keep_logs_in:
                cleanup.callback(shutil.copytree, self.logs, self.keep_logs_in, dirs_exist_ok=True)
            self._start_server(cleanup)
            code = self.cluster.run("nodes", "add", "--terse").stdout.strip()
            self.machines = {name: Machine(self, name, code, cleanup) for name in NODES}
            for name in NODES:
                self.wait_for_node(name, "RUNNING")
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _start_server(self, cleanup):
        shell("ip", "link", "set", "lo", "up")
        shell("ip", "link", "add", SWITCH, "up", "address", "02:00:00:00:00:01", "type", "bridge")
        shell("ip", "address", "add", f"{SERVER_ADDRESS}/24", "dev", SWITCH)
        settings = {"CLUSTERMGR_NODE_TIMEOUT_SECONDS": str(NODE_TIMEOUT_SECONDS)}
        self.cluster = LiveCluster(self.folder / "server", env=settings)
        options = (f"--listen={SERVER_ADDRESS}", "--no-agent")
        self.up = Program(self.cluster, self.logs / "up.log", "up", *options)
        self.second_scheduler = Program(self.cluster, self.logs / "scheduler.log", "scheduler")
        cleanup.callback(self.cluster.run, "down")
        cleanup.callback(self.up.close)
        cleanup.callback(self.second_scheduler.close)
        self.start_up()
        self.second_scheduler.start()
        self.api = self.cluster.client().connection

    def start_up(self):
        def welcomes():
            return self.up.log.read_text().count("Ctrl-C") if self.up.log.exists() else 0

        before = welcomes()
        self.up.start()
        wait_until(lambda: welcomes() > before, PATIENCE_SECONDS)

    def query(self, statement, *parameters):
        """The rows; none while PostgreSQL is away."""
        with suppress(psycopg.OperationalError):
            return self.cluster.query(statement, parameters or None)
        return []

    def wait_for_row(self, statement, *parameters):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (rows := self.query(statement, *parameters)):
            assert time.monotonic() < deadline, f"No row came of: {statement} {parameters}"
            time.sleep(0.2)
        return rows[0]

    def wait_for_node(self, name, state):
        self.wait_for_row("SELECT 1 FROM nodes_node WHERE name = %s AND state = %s", name, state)

    def wait_to_hear_from(self, name):
        heard = "SELECT 1 FROM nodes_node WHERE name = %s AND heard_at > to_timestamp(%s)"
        self.wait_for_row(f"{heard} AND state NOT IN ('NEW', 'LOST')", name, time.time())

    def leader(self):
        """The lease's epoch and its holder's process, once another scheduler stands by."""
        epoch, pid = self.wait_for_row(
            """
            SELECT epoch, split_part(holder, ':', 2)::int FROM scheduler_lease
            WHERE renewed_at > now() - interval '3 s' AND 2 = (
                SELECT count(DISTINCT application_name) FROM pg_stat_activity
                WHERE application_name LIKE split_part(holder, ':', 1) || ':%')
            """
        )
        return epoch, psutil.Process(pid)
