"""Where a root agent's scratch folders are, in a folder that any account can write to."""

import os
import shutil
import zlib
from pathlib import Path

import pytest

from clustermgr.agent.files.scratch_root import DEFAULT_BASE, ScratchRoot
from tests.agent.machine import UNTIL_GO

pytestmark = pytest.mark.usefixtures("needs_root")
STRANGER = "daemon"


def name_in_1_0(machine):
    return machine.root / f"clustermgr-scratch-{zlib.crc32(os.fsencode(machine.state)):08x}"


def scratch_of(machine):
    job = machine.run(["pwd"], account="nobody")
    assert job.wait().exit_code == 0, job.report
    return Path(job.text().strip())


@pytest.mark.parametrize("as_link", [False, True])
def test_a_name_that_another_account_takes_first_is_neither_used_nor_cleaned(new_machine, as_link):
    machine, taken = new_machine(), []

    def take(path):
        theirs = machine.new_folder() if as_link else path
        (theirs / "kept").mkdir(parents=True)
        if as_link:
            path.symlink_to(theirs)
        else:
            shutil.chown(path, STRANGER)
        taken.append(path)

    take(name_in_1_0(machine))
    first = scratch_of(machine).parent
    shutil.rmtree(first)  # as a cleaner of /var/tmp would
    take(first)
    assert scratch_of(machine).parent not in taken
    machine.stop_agent()
    machine.start_agent()
    assert scratch_of(machine).parent not in taken
    assert [os.listdir(path) for path in taken] == [["kept"], ["kept"]]


def test_an_earlier_agents_folders_are_kept_while_in_use_and_cleaned_otherwise(new_machine):
    machine = new_machine()
    old_root = name_in_1_0(machine)
    (old_root / "1.0-1").mkdir(parents=True)
    machine.executor._scratch_root._path = old_root
    job = machine.run(f"pwd; {UNTIL_GO}; rm go; echo 42 > answer")
    folder = Path(job.printed()[0])
    machine.stop_agent()
    machine.start_agent()
    assert list(old_root.iterdir()) == [folder]
    (folder / "go").touch()
    assert job.results() == {"answer": b"42\n"}


def test_a_folder_where_others_can_rename_is_avoided_or_warned_of(folder, monkeypatch, caplog):
    monkeypatch.setenv("TMPDIR", str(folder))
    assert ScratchRoot(folder, None).base == DEFAULT_BASE.resolve()
    assert ScratchRoot(folder, folder).base == folder
    assert f"can swap what is in {folder}" in caplog.text
    folder.chmod(0o1777)
    assert ScratchRoot(folder, None).base == folder
    shutil.chown(folder, STRANGER)
    assert ScratchRoot(folder, None).base == DEFAULT_BASE.resolve()
