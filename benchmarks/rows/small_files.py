"""Many small files to a job and back, beside rsync over ssh, all on loopback."""

import os
import shlex
import shutil
import statistics
import subprocess
from contextlib import ExitStack

from benchmarks.figures import Figure, seconds
from benchmarks.rows.shells import SSHD, sshd
from tests.live import Clusters
from tests.tunnels.conftest import Desk

FILE_BYTES = 2000
TURNS = 3


def fill(folder, count):
    """With new content each time, since the server is not sent what it has."""
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"{number}.txt").write_text(os.urandom(FILE_BYTES // 2).hex())
    return folder


def require_same(first, second):
    subprocess.run(["diff", "-r", first, second], check=True)


def with_clustermgr(cluster, work, sent, returned):
    """From the command's start to its end. The job takes files that are ready on its node."""
    wait = ("run", "--wait", "--send")
    data, ready = fill(work / "data", sent), fill(work / "ready", returned)
    there = seconds(
        lambda: cluster.run(*wait, data, "test", "-s", f"data/{sent - 1}.txt", cwd=work)
    )
    shutil.copytree(ready, work / "expected")
    back = seconds(lambda: cluster.run(*wait, data / "0.txt", "mv", ready, "results", cwd=work))
    require_same(work / "expected", work / "results")
    return there, back


def with_rsync(login, work, sent, returned):
    *ssh, host = map(str, login)

    def rsync(source, target):
        subprocess.run(["rsync", "-a", "-e", shlex.join(ssh), f"{source}/", target], check=True)

    data, ready = fill(work / "data", sent), fill(work / "ready", returned)
    there = seconds(lambda: rsync(data, f"{host}:{work}/arrived"))
    back = seconds(lambda: rsync(f"{host}:{ready}", work / "results"))
    require_same(ready, work / "results")
    return there, back


def measure(scale):
    counts, ours, theirs = (int(5000 * scale), int(1000 * scale)), [], []
    with Clusters() as start, ExitStack() as stack:
        cluster = start()
        has_peer = SSHD and shutil.which("rsync")
        login = has_peer and stack.enter_context(sshd(Desk(cluster, start.folder, stack)))
        for turn in range(TURNS):
            ours.append(with_clustermgr(cluster, start.folder / f"ours{turn}", *counts))
            if login:
                theirs.append(with_rsync(login, start.folder / f"theirs{turn}", *counts))
    works = (
        f"`run --wait --send` of {counts[0]:,} files of {FILE_BYTES:,} bytes",
        f"`run --wait` that brings back {counts[1]:,}",
    )
    for way, work in enumerate(works):
        value, baseline = (
            statistics.median(turn[way] for turn in turns) if turns else None
            for turns in (ours, theirs)
        )
        yield Figure(work, value, "s", "rsync over ssh", baseline, at_most=3)
