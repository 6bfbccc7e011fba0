"""The cluster under test. Make one only inside `isolation`."""

import json
import os
import shlex
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import psycopg

from benchmarks.faults import machines, sabotage
from benchmarks.faults.machines import (
    NODES,
    PATIENCE_SECONDS,
    SWITCH,
    Clock,
    Disk,
    Machine,
    Program,
    shell,
)
from clustermgr.client.connection import retry_while_away
from clustermgr.launcher import programs
from clustermgr.launcher.home import Home
from tests.live import Installation, LiveCluster
from tests.release import released
from tests.waiting import wait_until

NODE_TIMEOUT_SECONDS = 12
SERVER_ADDRESS = "10.0.0.100"
WEBHOOK_PORT = 8090
HEAD_DISK_MIB = 400


class Webhook(ThreadingHTTPServer):
    """Where the cluster's messages go."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            said = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if is_up := self.server.is_up:
                self.server.received.append((time.time(), f"{said['title']}\n{said['message']}"))
            self.send_response(200 if is_up else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    def __init__(self, cleanup):
        super().__init__(("127.0.0.1", WEBHOOK_PORT), self.Handler)
        self.is_up, self.received = True, []
        threading.Thread(target=self.serve_forever, daemon=True).start()
        cleanup.callback(self.shutdown)


class Lab:
    """With `from_release`, all of it starts as the oldest release, and is upgraded by faults."""

    def __init__(self, keep_logs_in=None, *, from_release=False, sabotaged=False):
        self.keep_logs_in, self._sabotaged = keep_logs_in, sabotaged
        self.is_current = not from_release  # of the head

    def __enter__(self):
        with ExitStack() as cleanup:
            self.folder = Path(tempfile.mkdtemp(prefix="clustermgr-faults-")).resolve()
            cleanup.callback(shutil.rmtree, self.folder)
            self.folder.chmod(0o755)
            self.logs, self.work = self.folder / "logs", self.folder / "work"
            self.logs.mkdir(), self.work.mkdir()
            if self.keep_logs_in:
                cleanup.callback(shutil.copytree, self.logs, self.keep_logs_in, dirs_exist_ok=True)
            self.today = self._todays_code()
            self.code = self.today if self.is_current else released.env()
            self._start_head(cleanup)
            self.laptop = Installation(self.folder / "laptop", self.today)
            self.laptop.home.mkdir()
            shutil.copy(self.cluster.home / "client.toml", self.laptop.home)
            cleanup.callback(self.laptop.run, "down")
            code = self.cluster.run("nodes", "add", "--terse").stdout.strip()
            self.machines = {name: Machine(self, name, code, cleanup) for name in NODES}
            for name in NODES:
                self.wait_for_node(name, "RUNNING")
            self.wait_for_standby()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _todays_code(self):
        (path := self.folder / "python").mkdir()
        (path / "sitecustomize.py").write_text(machines.SITECUSTOMIZE)
        if self._sabotaged:
            sabotage.copy_product(path)
        return {"PYTHONPATH": str(path)}

    def _start_head(self, cleanup):
        shell("ip", "link", "set", "lo", "up")
        shell("ip", "link", "add", SWITCH, "up", "address", "02:00:00:00:00:01", "type", "bridge")
        shell("ip", "address", "add", f"{SERVER_ADDRESS}/24", "dev", SWITCH)
        self.webhook, self.clock = Webhook(cleanup), Clock(self.folder / "head.clock")
        self.disk = Disk(self.folder / "head", cleanup, HEAD_DISK_MIB)
        settings = {
            "CLUSTERMGR_NODE_TIMEOUT_SECONDS": str(NODE_TIMEOUT_SECONDS),
            "CLUSTERMGR_NOTIFY_SERVICES": "webhook",
            "CLUSTERMGR_NOTIFY_HOSTS": f"127.0.0.1:{WEBHOOK_PORT}",
            "CLUSTERMGR_POSTGRES_BIN": str(self._postgres_on_the_clock()),
        }
        self.cluster = LiveCluster(
            self.disk.path / "home", env=settings | self.code | self.clock.env
        )
        options = (f"--listen={SERVER_ADDRESS}", "--no-agent", *["--servers=2"] * self.is_current)
        self.up = Program(self.cluster, self.logs / "up.log", "up", *options)
        self.second_scheduler = Program(self.cluster, self.logs / "scheduler.log", "scheduler")
        cleanup.callback(self.cluster.run, "down")
        cleanup.callback(self.up.close)
        cleanup.callback(self.second_scheduler.close)
        self.start_up()
        self.second_scheduler.start()
        self.api = self.cluster.client().connection

    def _postgres_on_the_clock(self):
        """`up` gives PostgreSQL none of its environment."""
        real, folder = programs.newest(Home(self.folder)).folder, self.folder / "postgresql"
        folder.mkdir()
        for program in real.iterdir():
            (folder / program.name).symlink_to(program)
        variables = (f"{name}={value}" for name, value in self.clock.env.items())
        start = shlex.join(["env", *variables, str(real / "postgres")])
        (folder / "postgres").unlink()
        (folder / "postgres").write_text(f'#!/bin/sh\nexec {start} "$@"\n')
        os.chmod(folder / "postgres", 0o755)
        return folder

    def start_up(self):
        def welcomes():
            return self.up.log.read_text().count("Ctrl-C") if self.up.log.exists() else 0

        before = welcomes()
        self.up.start()
        wait_until(lambda: welcomes() > before, PATIENCE_SECONDS)

    def upgrade_head(self):
        self.second_scheduler.close()
        self.up.close()
        self.cluster.env.update(self.today)
        self.up.command.append("--servers=2")
        self.start_up()
        self.second_scheduler.start()
        self.is_current = True

    def post(self, path, body=None):
        """For what may be repeated."""
        until = time.monotonic() + PATIENCE_SECONDS
        return retry_while_away(lambda: self.api.post(path, body), until=until)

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
        self.wait_for_row(f"{heard} AND state NOT IN ('NEW', 'LOST')", name, self.clock.now())

    def wait_for_standby(self):
        """It exits if it finds no database as it starts, and nothing here would start it again."""
        signed = "SELECT 1 FROM pg_stat_activity WHERE split_part(application_name, ':', 2) = %s"
        self.wait_for_row(signed, str(self.second_scheduler.process.pid))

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
