import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.live import CLUSTERMGR
from tests.tunnels.terminals import Screen, plain_shell
from tests.waiting import wait_until

WEB_SERVER = """
import http.server as h
server = h.ThreadingHTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
open("port", "w").write(f"{server.server_port}\\n")
server.serve_forever()
"""


class Desk:
    """One person's terminals and folder."""

    def __init__(self, cluster, folder, stack):
        self.cluster, self.folder, self._stack = cluster, folder, stack
        self.env = cluster.env | plain_shell(folder)
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"

    def screen(self, *arguments, program=CLUSTERMGR, **env):
        return self._stack.enter_context(
            Screen([*program, *arguments], self.env | env, self.folder)
        )

    def run(self, *command, input=b"", status=0):
        """Any program, with bytes in and out."""
        done = subprocess.run(
            [*map(str, command)], input=input, capture_output=True, env=self.env, cwd=self.folder
        )
        assert done.returncode == status, done.stderr
        return done

    def job(self, job):
        return json.loads(self.run("clustermgr", "q", job, "--json").stdout)[0]

    def web_server(self, *options):
        """Start a job that serves its own folder. Return its id, that folder and its port."""
        inside = self.folder / "inside"
        inside.mkdir()
        command = ["run", "--terse", *options, "--", sys.executable, "-c", WEB_SERVER]
        job = self.cluster.run(*command, cwd=inside, env=self.env).stdout.strip() + ".0"
        port = inside / "port"
        wait_until(lambda: port.exists() and port.read_text().endswith("\n"))
        return job, inside, int(port.read_text())


@pytest.fixture
def desk(live, tmp_path):
    [(before,)] = live.query("SELECT coalesce(max(id), 0) FROM jobs_jobcluster")
    with ExitStack() as stack:
        yield Desk(live, tmp_path, stack)
    unended = "SELECT id FROM jobs_jobcluster WHERE id > %s AND ended_at IS NULL"
    for (cluster,) in live.query(unended, [before]):
        live.client().cluster(cluster).remove()


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}, which .ci/run installs")
