import psutil
import pytest

from tests.waiting import wait_until

# Logs each start, then waits for the word to end, but never for more than two minutes.
SCRIPT = (
    "echo $$ >> starts; for _ in $(seq 1200); do [ -e end ] && echo over && exit; sleep 0.1; done"
)


class LongJob:
    def __init__(self, cluster, folder):
        folder.mkdir()
        self.folder = folder
        run = cluster.run("run", "--terse", "--", "sh", "-c", SCRIPT, cwd=folder)
        self.id = run.stdout.strip()
        wait_until(lambda: self.starts)

    @property
    def starts(self):
        log = self.folder / "starts"
        return [int(pid) for pid in log.read_text().split()] if log.exists() else []

    @property
    def is_running(self):
        try:
            return psutil.Process(self.starts[-1]).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def end(self):
        (self.folder / "end").touch()


@pytest.fixture
def start_long_job(tmp_path):
    return lambda cluster, name="job": LongJob(cluster, tmp_path / name)
