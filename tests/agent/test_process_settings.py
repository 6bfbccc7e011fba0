"""The submitter's umask, limits and temporary folders, in slots that other jobs use too."""

import os
import resource
import stat
from pathlib import Path

import pytest

from clustermgr.core.specs import UNLIMITED
from clustermgr.core.states import Ending

SHOW = "echo $PPID $(umask) $(ulimit -s) $(ulimit -n) $(ulimit -t)"


def test_the_umask_holds_for_the_jobs_files_and_for_its_output(machine, folder):
    machine.run("touch made", folder=folder, stdout="logs/out", umask=0o077).wait()
    modes = [stat.S_IMODE((folder / name).stat().st_mode) for name in ("made", "logs", "logs/out")]
    assert modes == [0o600, 0o700, 0o600]


def test_a_jobs_settings_do_not_pass_to_the_next_in_its_slot(machine_without_cgroups, folder):
    def shown(**fields):
        job = machine_without_cgroups.run(SHOW, folder=folder, cpus=5, **fields)
        assert job.wait().notes == []
        return job.text().split()

    before = shown()
    limits = {"stack": 3 * 2**20, "nofile": 77, "cpu": 99}
    assert shown(umask=0o057, limits=limits) == [before[0], "0057", "3072", "77", "99"]
    assert shown() == before


def test_a_limit_can_be_lifted(machine, folder):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("needs a stack with no hard limit")
    job = machine.run("ulimit -s", folder=folder, limits={"stack": UNLIMITED})
    assert (job.printed(), job.wait().notes) == (["unlimited"], [])


@pytest.mark.parametrize("wanted", [UNLIMITED, 2**40, 2**64 - 1])
def test_past_the_hard_limit_a_job_gets_that_and_a_note(machine, folder, wanted):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    job = machine.run("ulimit -n", folder=folder, limits={"nofile": wanted})
    (note,) = job.wait().notes
    assert job.printed() == [str(hard)]
    assert f'"nofile" limit was {hard:,}' in note


@pytest.mark.parametrize("limits", [{"as": 1}, {"data": 1}, {"nofile": 0}])
def test_a_limit_too_low_to_start_with_is_not_the_nodes_fault(machine, folder, limits):
    report = machine.run("true", folder=folder, stdout="o", limits=limits).wait()
    assert report.ending in (Ending.CANNOT_START, Ending.EXITED)
    assert report.exit_code != 0
    assert machine.run("true", folder=folder).wait().exit_code == 0


def test_a_temporary_folder_that_the_node_lacks_is_replaced_by_a_new_one(machine, folder):
    env = {"TMPDIR": "/no/such", "TMP": str(folder), "TEMP": "0.7", "XDG_RUNTIME_DIR": "/no/such"}
    script = 'rm "$(mktemp)" && echo $TMPDIR $TMP $TEMP ${XDG_RUNTIME_DIR-unset}'
    job = machine.run(script, folder=folder, env=env)
    (note,) = job.wait().notes
    replacement, *others = job.text().split()
    assert others == [str(folder), "0.7", "unset"]
    assert 'TMPDIR "/no/such"' in note
    assert (Path(replacement).parent, os.path.exists(replacement)) == (Path("/tmp"), False)
