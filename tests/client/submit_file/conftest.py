import json
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from clustermgr.cli.main import main


class DryRun(NamedTuple):
    status: int
    jobs: list
    stderr: str

    @property
    def warnings(self):
        return self.stderr.splitlines()

    def column(self, field):
        assert self.status == 0, self.stderr
        return [job[field] for job in self.jobs]

    @property
    def error(self):
        assert self.status == 2, self.jobs
        assert len(self.warnings) == 1
        return self.stderr


@pytest.fixture
def dry_run_file():
    def run(*arguments, input=None):
        result = CliRunner().invoke(
            main, ["submit", "--dry-run", "--json", *arguments], input, catch_exceptions=False
        )
        jobs = json.loads(result.stdout)["jobs"] if result.stdout else None
        return DryRun(result.exit_code, jobs, result.stderr)

    return run


@pytest.fixture
def dry_run(dry_run_file, tmp_path, monkeypatch):
    """Expand a submit file in an empty folder. It runs /bin/echo unless it says otherwise."""
    monkeypatch.chdir(tmp_path)

    def run(text, *arguments):
        (tmp_path / "job.sub").write_bytes(text if isinstance(text, bytes) else text.encode())
        return dry_run_file("job.sub", "executable=/bin/echo", *arguments)

    return run
