"""The local executor with a real keeper and real jobs, and this file in the server's place."""

import hashlib
import itertools
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

import psutil

from clustermgr.agent import control
from clustermgr.agent.executor import Orders, Start
from clustermgr.agent.local.executor import LocalExecutor
from clustermgr.agent.local.identity import account_name
from clustermgr.agent.local.options import Options
from clustermgr.core.bundles import SMALL_BYTES
from clustermgr.core.errors import NotFound, Unreachable
from clustermgr.core.messages import ClusterSpec, Desired, Launch
from clustermgr.core.resources import Resources
from clustermgr.core.specs import JobSpec, Transfer
from clustermgr.core.states import Stream
from tests.waiting import wait_until

ME = account_name(os.geteuid())
PATIENCE_SECONDS = 120
_containers = itertools.count(1)


class FileStore:
    """Stands where the link to the server would."""

    url, pin = "https://head:8088", "ab" * 32

    def __init__(self):
        self.files, self.downloads = {}, []
        self.reachable, self.refusals = True, 0

    def add(self, content):
        digest = hashlib.sha256(content).hexdigest()
        self.files[digest] = content
        return digest

    def download(self, digest, file):
        self._answer()
        if digest not in self.files:
            raise NotFound("There is no such file.")
        self.downloads.append(digest)
        file.write(self.files[digest])

    def upload(self, file):
        self._answer()
        return self.add(file.read())

    def download_small(self, digests):
        self._answer()
        there = {digest: self.files[digest] for digest in digests if digest in self.files}
        small = {digest: each for digest, each in there.items() if len(each) <= SMALL_BYTES}
        self.downloads += small
        return small

    def upload_small(self, files):
        self._answer()
        for file in files:
            self.add(file.content)

    def close(self):
        pass

    def _answer(self):
        if not self.reachable:
            self.refusals += 1
            raise Unreachable("No answer.")


class Job:
    def __init__(self, machine, container):
        self.machine, self.container = machine, container

    @property
    def report(self):
        return self.machine.reports.get(self.container)

    def wait(self):
        """Its last report."""
        self.machine.wait_for(lambda: self.report and self.report.ending)
        return self.report

    def pieces(self, stream=Stream.STDOUT):
        return self.machine.output[self.container, stream]

    def text(self, stream=Stream.STDOUT):
        return b"".join(data for _, data in self.pieces(stream)).decode()

    def printed(self, words=1):
        """Wait for that many words of output, and return them."""
        self.machine.wait_for(
            lambda: self.text().endswith("\n") and self.text().split()[words - 1 :]
        )
        return self.text().split()

    def results(self):
        files = self.machine.store.files
        return {result.path: files.get(result.digest) for result in self.wait().results}

    def change(self, **fields):
        self.machine.executor.apply(Orders(changes=[Desired(self.container, **fields)]))
        return self

    def stop(self):
        return self.change(stop=True)

    def forget(self):
        self.machine.executor.apply(Orders(forget=[self.container]))


class Machine:
    def __init__(self, **options):
        # Not under tmp_path, which is closed to the other accounts that jobs may run as.
        self.root = Path(tempfile.mkdtemp(prefix="clustermgr-machine-")).resolve()
        self.root.chmod(0o755)
        self.home = options.pop("home", self.root / "home")
        self.state = self.home / control.FOLDER
        self.state.mkdir(mode=0o700, parents=True)
        self.options = Options(scratch=self.root, **options)
        self.store = FileStore()
        self._news = threading.Condition()
        self.start_agent()

    def start_agent(self):
        self.reports, self.output, self.history = {}, defaultdict(list), []
        self.executor = LocalExecutor(self.state, self.options, self.store, "node1")
        self.executor.open(self._listen)

    def stop_agent(self):
        self.executor.close()

    @property
    def keeper(self):
        return psutil.Process(self.executor.keeper.pid)

    @property
    def enforcement(self):
        return self.executor.keeper.enforcement

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(dir=self.root))
        folder.chmod(0o777)
        return folder

    def start(self, command, *, account=ME, launch=None, variables=(), **spec):
        """A command, or a shell script. It runs in a scratch folder unless given a `folder`."""
        command = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        if folder := spec.get("folder"):
            spec = {"transfer": Transfer.NEVER, **spec, "folder": str(folder)}
        job, container = JobSpec(command=list(map(str, command)), **spec), next(_containers)
        usual = {"cluster": 12, "index": 3, "attempt": 1, "group": container}
        return Start(
            Launch(
                container=container,
                name=f"container_{os.getpid()}_{container:04d}_01_000001",
                booked=Resources(job.cpus, job.memory_mib or 512, job.gpus),
                **usual | (launch or {}),
            ),
            ClusterSpec(job, list(variables), "alice", account),
            job.time_limit_seconds,
        )

    def send(self, *starts):
        self.executor.apply(Orders(starts=list(starts)))
        return [Job(self, start.launch.container) for start in starts]

    def run(self, command, **fields):
        return self.send(self.start(command, **fields))[0]

    def wait_for(self, condition):
        with self._news:
            assert self._news.wait_for(condition, PATIENCE_SECONDS), self.log

    @property
    def log(self):
        return (self.state / "keeper.log").read_text()

    def close(self):
        self.stop_agent()
        control.stop_jobs(self.home)
        log = self.log
        shutil.rmtree(self.root, ignore_errors=True)
        assert log == ""

    def _listen(self, reports, output):
        with self._news:
            for piece in output:
                self.output[piece.container, piece.stream].append((piece.offset, piece.data))
            self.reports |= {report.container: report for report in reports}
            self.history.append(list(reports))
            self._news.notify_all()


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_dead(*pids):
    wait_until(lambda: not any(map(is_alive, pids)), PATIENCE_SECONDS)


# Script fragments. Each ends by itself in the end, should a test fail before it stops them.
SLEEP = "sleep 300"
UNTIL_GO = "n=0; until [ -e go ] || [ $((n += 1)) = 9000 ]; do sleep 0.02; done"
# Prints the pids of a plain child, of one in a session of its own, and of an orphan.
ESCAPEES = f"{SLEEP} & echo $!; setsid {SLEEP} & echo $!; (env -i setsid /bin/{SLEEP} & echo $!)"
