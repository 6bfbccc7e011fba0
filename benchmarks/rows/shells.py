"""Shells, `exec` and `forward` beside OpenSSH, all on loopback."""

import os
import select
import shutil
import socket
import statistics
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.figures import Figure, median_seconds, seconds
from clustermgr.client.connection import Connection
from tests.live import Clusters
from tests.tunnels.conftest import Desk
from tests.tunnels.terminals import PROMPT
from tests.waiting import wait_until

SSHD = os.environ.get("SSHD") or shutil.which("sshd", path="/usr/sbin")
MIB = 2**20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def sshd(desk):
    """Gives the command that logs in to an sshd of our own."""
    key, port = desk.folder / "key", free_port()
    desk.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    os.makedirs("/run/sshd", exist_ok=True)
    settings = (
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={key}.pub",
        "StrictModes=no",
        f"SetEnv=HOME={desk.folder}",  # or the account's own start-up files would be timed
    )
    options = [f"-o{each}" for each in (*settings, "PidFile=none")]
    with subprocess.Popen([SSHD, "-D", "-f", os.devnull, "-h", key, *options]) as server:
        trusting = ("-oStrictHostKeyChecking=no", f"-oUserKnownHostsFile={os.devnull}")
        login = ["ssh", "-q", "-F", os.devnull, "-i", key, *trusting, "-p", str(port), "127.0.0.1"]
        wait_until(lambda: subprocess.run([*login, "true"]).returncode == 0)
        try:
            yield login
        finally:
            server.terminate()


def until(screen, wanted):
    """With no pauses, unlike the tests' own way of looking."""
    seen = b""
    while wanted not in seen:
        assert select.select([screen.master], [], [], 60)[0], seen
        seen += os.read(screen.master, 65536)


def terminal_seconds(open_screen, times):
    """To the first prompt, and from a key to its echo."""
    prompts, echoes = [], []
    for _ in range(times):
        time.sleep(0.5)
        started, screen = time.perf_counter(), open_screen()
        until(screen, PROMPT.encode())
        prompts.append(time.perf_counter() - started)
        echoes.append(median_seconds(lambda s=screen: (s.type("#"), until(s, b"#")), 30, 0.02))
        screen.type("\nexit\n")
        screen.status()
    return statistics.median(prompts), statistics.median(echoes)


def command_rate(desk, command, mib):
    zeros = ["head", "-c", str(mib * MIB), "/dev/zero"]
    with subprocess.Popen([*command, *zeros], env=desk.env, stdout=subprocess.PIPE) as process:
        return mib / seconds(lambda: drain(lambda: process.stdout.read1(MIB), mib))


def port_rate(open_forward, mib):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def send():
            with listener.accept()[0] as connection:
                for _ in range(mib):
                    connection.sendall(bytes(MIB))

        threading.Thread(target=send, daemon=True).start()
        local = free_port()
        open_forward(local, listener.getsockname()[1])
        with socket.socket() as connection:
            wait_until(lambda: connection.connect_ex(("127.0.0.1", local)) == 0)
            return mib / seconds(lambda: drain(lambda: connection.recv(MIB), mib))


def drain(read, mib):
    assert sum(map(len, iter(read, b""))) == mib * MIB


def measure(scale):
    mib, times = int(1024 * scale), max(int(7 * scale), 3)
    with Clusters() as start, ExitStack() as stack:
        cluster = start("--cpus=8", "--memory=16G")
        desk = Desk(cluster, start.folder, stack)
        job = cluster.run("run", "--terse", "sleep", "3600").stdout.strip()
        prompt, echo = terminal_seconds(lambda: desk.screen("shell"), times)
        inside = ["clustermgr", "exec", job]
        through_exec = command_rate(desk, inside, mib)
        through_port = port_rate(
            lambda *ends: desk.screen("forward", job, "{}:{}".format(*ends)), mib
        )

        server, link = cluster.part("server"), Connection(cluster.url, cluster.token).link

        def page_ms():
            return 1000 * median_seconds(lambda: link.request("GET", "/cluster/apps"), 21, 0.05)

        usual = page_ms()
        with subprocess.Popen(
            [*inside, "cat", "/dev/zero"], env=desk.env, stdout=subprocess.DEVNULL
        ) as flood:
            time.sleep(1)
            parts = (server, cluster.part("agent"), psutil.Process(flood.pid))
            early = sum(part.memory_info().rss for part in parts) / MIB
            loaded = page_ms()
            time.sleep(10 * scale)
            late = sum(part.memory_info().rss for part in parts) / MIB
            flood.terminate()

        ssh_prompt = ssh_echo = ssh_command = ssh_port = None
        if SSHD:
            login = stack.enter_context(sshd(desk))
            ssh_prompt, ssh_echo = terminal_seconds(
                lambda: desk.screen("-t", desk.env["SHELL"], program=login), times
            )
            ssh_command = command_rate(desk, login, mib)
            ssh_port = port_rate(
                lambda *ends: desk.screen(
                    "-N", "-L", "{}:127.0.0.1:{}".format(*ends), program=login
                ),
                mib,
            )

    work, ssh_ms = "`shell` to its first prompt", ssh_prompt and 1000 * ssh_prompt
    yield Figure(work, 1000 * prompt, "ms", "ssh", ssh_ms, at_most=2)
    if ssh_echo:
        yield Figure("A key to its echo, beyond ssh's", 1000 * (echo - ssh_echo), "ms", at_most=2)
    for way, ours, theirs in (
        ("exec", through_exec, ssh_command),
        ("forward", through_port, ssh_port),
    ):
        yield Figure(f"{mib:,} MiB through `{way}`", ours, "MiB/s", "ssh", theirs, at_least=0.5)
    yield Figure("A page during that", loaded, "ms", "without", usual, at_most=2)
    yield Figure(
        "Client, server and agent after 10 s of it", late, "MiB", "after 1 s", early, at_most=1.1
    )
