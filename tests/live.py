"""Real clusters for end-to-end tests: `clustermgr up` and its agents, as users would start them.

`live` is one cluster that all tests share, so leave its nodes, queues and processes alone.
`start_cluster(*up_arguments, env={...})` makes one for a single test, in about three seconds.
"""

import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import psycopg
import pytest

from clustermgr.launcher import supervisor
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres
from tests.waiting import wait_until

CLUSTERMGR = [sys.executable, "-P", "-m", "clustermgr"]
HOME = Home.find()  # this pytest process's own, which goes when it ends


class Installation:
    """A state folder, and the commands that are run on it."""

    def __init__(self, home, env=None):
        self.home = Path(home)
        self.env = {**os.environ, "CLUSTERMGR_HOME": str(self.home), **(env or {})}
        self.env.pop("DJANGO_SETTINGS_MODULE", None)
        self.env.pop("SUDO_USER", None)
        self.process = None
        self._log = self.home.with_name(f"{self.home.name}.log")

    def run(self, *arguments, cwd=None, check=True, env=None, input="", timeout=120):
        """Run a command to its end, and return its CompletedProcess with text output."""
        result = subprocess.run(
            [*CLUSTERMGR, *map(str, arguments)],
            cwd=cwd or self.home.parent,
            env={**self.env, **(env or {})},
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert not (check and result.returncode), f"{result}\n{self.log}"
        return result

    def start(self, *arguments):
        """Start the command that stays in the foreground. Its output goes to `log`."""
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*CLUSTERMGR, *map(str, arguments)],
                cwd=self.home.parent,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_until(holds, timeout=120)

    def stop(self, number=signal.SIGTERM):
        """Signal that command and wait for its exit status. Its jobs keep running."""
        self.process.send_signal(number)
        return self.process.wait(timeout=90)

    def close(self):
        """End every process of this state folder, jobs included."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.stop()
        self.run("down")


class LiveCluster(Installation):
    def __init__(self, home, arguments=(), env=None):
        super().__init__(home, env)
        self.arguments = arguments
        self.agents = []
        self.port = 0

    def up(self):
        """Start it, or start it again on the same state and port."""
        self.start("up", f"--port={self.port}", *self.arguments)
        self.wait_for(lambda: "Ctrl-C" in self.log)
        config = tomllib.loads((self.home / "client.toml").read_text())
        self.url, self.token, self.pin = config["url"], config["token"], config.get("pin")
        self.port = int(self.url.rpartition(":")[2])
        return self

    @property
    def database_url(self):
        return self.env.get("DATABASE_URL") or Postgres(Home(self.home)).url

    def query(self, statement, parameters=None):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def part(self, name):
        """The psutil.Process of "server", "scheduler", "agent" or "postgres", if it runs."""
        if name == "postgres":
            return Postgres(Home(self.home)).process()
        return supervisor.recorded_processes(Home(self.home)).get(name)

    def client(self):
        from clustermgr import Client

        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CLUSTERMGR_HOME", str(self.home))
            return Client()

    def add_agent(self, *arguments, name=None, env=None):
        """Join another agent, with a state folder of its own, and wait until its node is there."""
        name = name or f"node{len(self.agents) + 1}"
        agent = Installation(self.home.with_name(f"{self.home.name}-{name}"), env)
        agent.name = name
        self.agents.append(agent)
        code = self.run("nodes", "add", "--terse").stdout.strip()
        agent.start("agent", "--join", code, "--name", name, *arguments)
        has_reported = "SELECT 1 FROM nodes_node WHERE name = %s AND state <> 'NEW'"
        agent.wait_for(lambda: self.query(has_reported, [name]))
        return agent

    def close(self):
        for agent in self.agents:
            agent.close()
        super().close()


@functools.cache
def _migrated_home():
    """Copying an empty, migrated database halves the cost of starting a cluster."""
    template = Installation(HOME.path / "template")
    template.run("manage", "migrate", "--skip-checks")
    (template.home / "secret").unlink()
    return template.home


class Clusters:
    def __init__(self):
        # Not under tmp_path, which is closed to the other accounts that jobs may run as.
        self.folder = Path(tempfile.mkdtemp(prefix="clustermgr-live-"))
        self.folder.chmod(0o755)
        self.made = []

    def __call__(self, *arguments, env=None):
        cluster = self.unstarted(*arguments, env=env)
        if "DATABASE_URL" not in cluster.env:
            # `cp` keeps the owner, which as root is PostgreSQL's own account.
            subprocess.run(["cp", "-a", _migrated_home(), cluster.home], check=True)
        return cluster.up()

    def unstarted(self, *arguments, env=None, name=None):
        home = self.folder / (name or f"home{len(self.made)}")
        self.made.append(LiveCluster(home, arguments, env))
        return self.made[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for cluster in reversed(self.made):
            cluster.close()
            print(cluster.log)  # pytest shows it if the test failed
        shutil.rmtree(self.folder, ignore_errors=True)


@pytest.fixture(scope="session")
def live():
    with Clusters() as start:
        yield start("--cpus=8", "--memory=16G")


@pytest.fixture
def start_cluster():
    with Clusters() as start:
        yield start
