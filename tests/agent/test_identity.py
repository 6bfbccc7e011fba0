"""A job has its owner's rights, and gains none from the agent's."""

import os
import pwd

import pytest

from clustermgr.agent.local.identity import Identity, check_shared_account
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.messages import ClusterSpec
from clustermgr.core.specs import Input, JobSpec
from clustermgr.core.states import Ending
from tests.agent.machine import SLEEP

ALICE, BOB = "nobody", "daemon"  # every Linux has these


@pytest.fixture
def private(needs_root, folder):
    """A file of root's, in a folder that anyone may write to."""
    (folder / "private").write_text("secret")
    (folder / "private").chmod(0o640)
    return folder / "private"


def test_a_job_has_its_owners_ids_and_no_capabilities(needs_root, either, folder):
    user = pwd.getpwnam(ALICE)
    script = "grep -E '^(Uid|Gid|Groups|CapPrm)' /proc/self/status > /dev/stdout; echo HOME $HOME"
    job = either.run(script, folder=folder, account=ALICE)
    job.wait()
    assert {line.split()[0]: line.split()[1:] for line in job.text().splitlines()} == {
        "Uid:": [str(user.pw_uid)] * 4,
        "Gid:": [str(user.pw_gid)] * 4,
        "Groups:": sorted(map(str, os.getgrouplist(ALICE, user.pw_gid)), key=int),
        "CapPrm:": ["0" * 16],
        "HOME": [user.pw_dir],
    }


@pytest.mark.parametrize("stream", ["stdin", "stdout", "stderr"])
def test_a_planted_link_gains_nothing(machine, private, stream):
    (private.parent / "link").symlink_to(private)
    job = machine.run(["cat"], folder=private.parent, account=ALICE, **{stream: "link"})
    assert (job.wait().ending, job.text()) == (Ending.CANNOT_START, "")
    assert "Permission denied" in job.report.message
    assert private.read_text() == "secret"


def test_a_file_that_may_only_be_written_is_not_read_back(machine, private):
    private.chmod(0o622)
    job = machine.run(["echo", "hi"], folder=private.parent, account=ALICE, stdout="private")
    assert (job.wait().exit_code, job.text()) == (0, "hi\n")


def test_a_hard_link_to_anothers_file_does_not_come_home(machine, private):
    job = machine.run("pwd; until [ -e out ]; do sleep 0.02; done", account=ALICE, outputs=["out"])
    os.link(private, f"{job.printed()[0]}/out")  # as the job could, on a kernel that allows it
    assert (job.wait().ending, job.results()) == (Ending.TRANSFER_FAILED, {})


def test_a_job_reads_neither_the_agents_state_nor_anothers_files(needs_root, machine, folder):
    (machine.state / "token").write_text("secret")
    inputs = [Input("data", machine.store.add(b"secret"))]
    bobs = machine.run(f"pwd; echo $$; {SLEEP}", account=BOB, inputs=inputs, env={"KEY": "secret"})
    scratch, pid = bobs.printed(2)
    paths = f"{machine.state}/token {scratch}/data /proc/{pid}/environ /proc/$PPID/environ"
    script = f"cat {paths}; ls {scratch}/..; kill {pid} {machine.keeper.pid}"
    job = machine.run(script, folder=folder, account=ALICE)
    assert (job.wait().exit_code, job.text()) == (1, "")
    assert bobs.stop().wait().ending is Ending.STOPPED


def test_it_all_works_under_a_closed_state_folder_and_umask(needs_root, new_machine, folder):
    usual = os.umask(0o077)
    try:
        machine = new_machine()
        machine.home.chmod(0o700)
        inputs = [Input("d/in", machine.store.add(b"x"))]
        sent = machine.run("cat d/in > out; touch d/in d/new", account=ALICE, inputs=inputs)
        shared = machine.run(["echo"], folder=folder, account=ALICE, stdout="logs/out")
        assert (sent.results(), sent.report.exit_code) == ({"out": b"x"}, 0)
        shared.wait()
    finally:
        os.umask(usual)
    made = [(folder / name).stat() for name in ("logs", "logs/out")]
    assert {each.st_uid for each in made} == {pwd.getpwnam(ALICE).pw_uid}
    assert made[1].st_mode & 0o777 == 0o644


@pytest.mark.parametrize("in_scratch", [False, True])
def test_an_account_that_the_node_lacks_is_named(needs_root, machine, folder, in_scratch):
    job = machine.run(["true"], account="no-such-account", folder=None if in_scratch else folder)
    assert job.wait().ending is Ending.CANNOT_START
    assert 'no Unix account "no-such-account"' in job.report.message


def test_a_shared_account_runs_everyones_jobs(needs_root, new_machine):
    machine = new_machine(shared_account=ALICE)
    for account in ("root", BOB, None):
        assert machine.run(["id", "-un"], account=account).printed() == [ALICE]


def test_an_agent_that_cannot_switch_runs_only_its_own_users_jobs(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam(ALICE).pw_uid)
    identity = Identity(shared_account=None)
    assert identity.only_account == ALICE
    assert identity.switch_to(ClusterSpec(JobSpec(command=["x"]), [], "alice", ALICE)) is None
    with pytest.raises(Refused, match="only the jobs of"):
        identity.switch_to(ClusterSpec(JobSpec(command=["x"]), [], "bob", BOB))


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("root", "root's"), (BOB, "PostgreSQL's"), ("no-such-account", "no Unix account")],
)
def test_some_accounts_cannot_be_shared(needs_root, name, complaint):
    with pytest.raises(BadInput, match=complaint):
        check_shared_account(name, database_accounts=[BOB])
