"""What the cluster under test is made of. Make these only inside `isolation`."""

import errno
import math
import struct
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.agent import nvml
from tests.live import CLUSTERMGR, Installation
from tests.waiting import wait_until

NODES = ("node1", "node2", "node3")
NODE_CPUS = 4
CARD_MIB = 16_384
PATIENCE_SECONDS = 150
SWITCH = "switch"
# Python imports this as it starts, so the agent finds a card that can be shared.
SITECUSTOMIZE = f"""
import runpy, sys
if "agent" in sys.orig_argv:
    stand_in = runpy.run_path({nvml.__file__!r})
    sys.modules["pynvml"] = stand_in["Nvml"]([stand_in["Card"]("Stand-in", {CARD_MIB}, 0)])
"""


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

    def __init__(self, path, cleanup, mib=16):
        self.path = path
        path.mkdir()
        shell("mount", "-t", "tmpfs", "-o", f"size={mib}m,mode=755", "tmpfs", path)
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


class Clock:
    """The wall clock of the programs that are started with `env`. See clock.c."""

    def __init__(self, path):
        library = path.with_name("clock.so")
        if not library.exists():
            shell("cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("clock.c"))
        self.path, self.env = path, {"LD_PRELOAD": str(library), "FAULT_RUN_CLOCK": str(path)}
        self.offsets = [(-math.inf, 0)]  # each with the true time at which it began
        path.write_bytes(bytes(8))
        path.chmod(0o644)

    def now(self):
        return time.time() + self.offsets[-1][1]

    def step(self, seconds):
        self.offsets.append((time.time(), self.offsets[-1][1] + seconds))
        with self.path.open("r+b") as file:
            file.write(struct.pack("q", self.offsets[-1][1]))


class Machine:
    """An agent with its own network namespace, disks and clock."""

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

        self.clock = Clock(lab.folder / f"{name}.clock")
        installation = Installation(self.state.path, lab.code | self.clock.env)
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

    def start_agent(self):
        """By its log, since a server that was frozen may yet hear from the agent before it."""
        before = self.agent.log.read_text().count("is connected")
        self.agent.start()
        wait_until(
            lambda: self.agent.log.read_text().count("is connected") > before, PATIENCE_SECONDS
        )

    def unplug(self):
        """Packets vanish both ways, and the machine is told nothing."""
        shell("ip", "link", "set", self.name, "nomaster")

    def plug(self):
        shell("ip", "link", "set", self.name, "master", SWITCH)

    def keeper(self):
        folder = str(self.state.path / "agent")  # one that started beside an old one is below it
        for process in psutil.process_iter(["name", "cmdline"]):
            is_ours = any(word.startswith(folder) for word in process.info["cmdline"] or ())
            if is_ours and process.info["name"] == "clustermgr-keep":
                return process
        return None
