"""A real HTCondor pool of 8 slots on loopback, from scripts/htcondor-pool."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "scripts/htcondor-pool"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "clustermgr-peers"


def is_installed():
    in_chroot = os.geteuid() == 0 and (CACHE / "trixie/usr/sbin/condor_master").exists()
    return bool(find_spec("htcondor2") and (in_chroot or shutil.which("condor_master")))


class CondorPool:
    def __init__(self, folder):
        self.folder, self.work = folder, folder / "work"
        self.env = {"CONDOR_CONFIG": str(folder / "client.conf")}

    def tool(self, verb, *arguments):
        command = [SCRIPT, verb, self.folder, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def shell(self, script):
        """Run it as the pool's user, in `work`, and return what it prints."""
        return self.tool("exec", "bash", "-ec", script)


@contextmanager
def running(*settings):
    with tempfile.TemporaryDirectory(prefix="clustermgr-pool-") as name:
        os.chmod(name, 0o755)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        pool = CondorPool(Path(name) / "pool")
        pool.tool("up", "--port", str(port), *(x for line in settings for x in ("--set", line)))
        try:
            yield pool
        finally:
            pool.tool("down")
