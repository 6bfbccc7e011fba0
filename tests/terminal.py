"""The command line, run inside the test's own process: ten times quicker than starting Python."""

import json
import shlex

from click.testing import CliRunner

from clustermgr.cli.main import main


class Terminal:
    """Commands as one account types them, with the client.toml of one state folder."""

    def __init__(self, home):
        self.home = home

    def __call__(self, line, *, status=0, input=None, env=None):
        """Run a line that is quoted as for a shell, and check its exit status."""
        result = CliRunner().invoke(
            main,
            shlex.split(line),
            input=input,
            env={"CLUSTERMGR_HOME": str(self.home), **(env or {})},
            prog_name="clustermgr",
            catch_exceptions=False,
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, line):
        return json.loads(self(f"{line} --json").stdout)

    def submit(self, options, **how):
        return int(self(f"run --terse {options}", **how).stdout)

    def statuses(self, ids):
        return [job["status"] for job in self.json(f"q {ids}")]


def until_file(name):
    """A command that runs until the test makes that file."""
    return f"sh -c 'until [ -e {name} ]; do sleep 0.02; done'"
