"""What a job sees, and what is reported of it."""

import os
import signal
import sys

import pytest

from clustermgr.core.messages import OUTPUT_KEPT_BYTES
from clustermgr.core.states import Ending, Stream
from tests.agent.machine import UNTIL_GO


def variables(job):
    job.wait()
    return dict(line.split("=", 1) for line in job.text().splitlines())


def test_exit_code_streams_and_times_are_reported(either, folder):
    job = either.run("pwd; echo oops >&2; exit 3", folder=folder)
    report = job.wait()
    assert (report.ending, report.exit_code, report.signal) == (Ending.EXITED, 3, None)
    assert (job.text(), job.text(Stream.STDERR)) == (f"{folder}\n", "oops\n")
    assert report.started_at <= report.ended_at


def test_a_signal_that_we_did_not_send_is_an_exit(machine, folder):
    report = machine.run("kill -USR1 $$", folder=folder).wait()
    assert (report.ending, report.exit_code, report.signal) == (Ending.EXITED, None, signal.SIGUSR1)


def test_cpu_time_includes_children(either, folder):
    spin = "import time\nwhile time.process_time() < 0.2: pass"
    report = either.run(f"'{sys.executable}' -S -c '{spin}'; true", folder=folder).wait()
    assert report.cpu_seconds >= 0.19


def test_a_job_inherits_nothing_of_the_agents(new_machine, folder, monkeypatch):
    monkeypatch.setenv("AGENT_SECRET", "hunter2")
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    ignored = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    machine = new_machine()
    signal.signal(signal.SIGHUP, ignored)
    assert (
        not {"AGENT_SECRET", "HTTPS_PROXY"} & variables(machine.run(["env"], folder=folder)).keys()
    )

    descriptors = machine.run(["ls", "/proc/self/fd"], folder=folder)
    status = machine.run(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], folder=folder)
    assert descriptors.printed(4) == ["0", "1", "2", "3"]  # the last is ls's own
    _, blocked, _, ignoring = status.printed(4)
    assert int(blocked, 16) == int(ignoring, 16) & (2**31 - 1) == 0


def test_a_job_is_told_who_it_is_and_what_it_has(machine, folder):
    own = {"CUDA_VISIBLE_DEVICES": "0,1", "MKL_NUM_THREADS": "1", "NOTE": "job {index}"}
    seen = variables(machine.run(["env"], folder=folder, cpus=2, env=own, launch={"attempt": 2}))
    assert (
        seen.items()
        >= {
            "CLUSTERMGR_JOB_ID": "12.3",
            "CLUSTERMGR_PROCESS": "3",
            "CLUSTERMGR_ATTEMPT": "2",
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "2",
            "MKL_NUM_THREADS": "1",
            "NOTE": "job 3",
            "PWD": str(folder),
        }.items()
    )


def test_gpus_are_given_by_device(machine, folder):
    seen = variables(machine.run(["env"], folder=folder, gpus=2, launch={"gpus": [1, 3]}))
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["CUDA_DEVICE_ORDER"]) == ("1,3", "PCI_BUS_ID")


def test_each_rank_knows_its_peers_and_has_its_own_file(machine, folder):
    place = {"rank": 1, "peers": ["10.0.0.1", "10.0.0.2"], "port": 20007}
    job = machine.run(["env"], folder=folder, launch=place, stdout="out", stderr="err.{@_node}")
    assert (
        variables(job).items()
        >= {
            "PET_NNODES": "2",
            "PET_NODE_RANK": "1",
            "PET_MASTER_ADDR": "10.0.0.1",
            "PET_MASTER_PORT": "20007",
            "RANK": "1",
            "WORLD_SIZE": "2",
            "_CONDOR_PROCNO": "1",
            "CLUSTERMGR_PEERS": "10.0.0.1,10.0.0.2",
        }.items()
    )
    assert sorted(os.listdir(folder)) == ["err.1", "out.1"]


def test_late_macros_come_from_the_node_and_never_from_a_sweeps_values(machine, folder):
    words = [
        "$$(opsys)",
        "$$(Site)",
        "$$(Gone:none)",
        "$$([Memory/2+RequestCpus])",
        "$$(date)",
        "{v}",
    ]
    job = machine.run(
        ["echo", *words], folder=folder, variables=["v"], launch={"values": ["$$(OpSys)"]}
    )
    assert job.printed(6) == ["LINUX", "lab{index}", "none", "4097", "$$(date)", "$$(OpSys)"]


def test_a_flood_of_late_macros_fails_its_job_without_holding_up_the_agent(machine, folder):
    report = machine.run(["echo", "$$([" * 500_000], folder=folder).wait()
    assert report.ending is Ending.CANNOT_START
    assert "500,000 times" in report.message


@pytest.mark.parametrize(
    ("content", "mode", "command", "complaint"),
    [
        ("", 0o755, "nowhere", 'no program "nowhere" in the job\'s PATH'),
        ("#!/bin/sh\n", 0o755, "job.sh", 'write "./job.sh"'),
        ("#!/bin/sh\n", 0o644, "./job.sh", "chmod +x"),
        ("#!/bin/sh\r\n", 0o755, "./job.sh", "Windows line ending"),
        ("echo hi\n", 0o755, "./job.sh", "needs a first line such as #!/bin/sh"),
        ("", 0o755, "a\0b", "cannot be run as written"),
    ],
)
def test_a_program_that_cannot_start_says_why(machine, folder, content, mode, command, complaint):
    (folder / "job.sh").write_text(content)
    (folder / "job.sh").chmod(mode)
    report = machine.run([command], folder=folder).wait()
    assert (report.ending, report.started_at) == (Ending.CANNOT_START, None)
    assert complaint in report.message


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"folder": "/no/such"}, 'cannot enter the folder "/no/such"'),
        ({"stdin": "absent"}, 'cannot read "absent"'),
        ({"stdout": "/dev/null/x"}, 'cannot write to "/dev/null/x"'),
        ({"launch": {"changes": {"cpus": "many"}}}, "could not handle it"),
        ({"account": None}, '"alice" has no Unix account'),
    ],
)
def test_a_job_that_cannot_be_set_up_says_why(machine, folder, fields, complaint):
    report = machine.run(["true"], **{"folder": folder} | fields).wait()
    assert report.ending is Ending.CANNOT_START
    assert complaint in report.message


@pytest.mark.parametrize("named", [None, "new/folder/out.3"])
def test_output_arrives_while_the_job_runs(machine, folder, named):
    job = machine.run(f"echo first; {UNTIL_GO}; echo last", folder=folder, stdout=named)
    assert job.printed() == ["first"]
    assert job.report.ending is None
    (folder / "go").touch()
    job.wait()
    assert job.text() == "first\nlast\n"
    assert not named or (folder / named).read_text() == "first\nlast\n"


def test_one_file_takes_both_streams_in_order(machine, folder):
    (folder / "in").write_text("a\n")
    (folder / "log").write_text("from an earlier attempt\n")
    script = "cat; echo b >&2; echo c"
    job = machine.run(script, folder=folder, stdin="in", stdout="log", stderr="./log")
    job.wait()
    assert (folder / "log").read_text() == job.text() == "a\nb\nc\n"
    assert job.text(Stream.STDERR) == ""


@pytest.mark.parametrize("named", [None, "big"])
def test_of_a_flood_the_start_and_the_end_are_passed_on(machine, folder, named):
    size = 16 * OUTPUT_KEPT_BYTES
    script = rf"printf '\377start'; head -c {size - 9} /dev/zero; printf end"
    job = machine.run(script, folder=folder, stdout=named)
    job.wait()
    stream, passed_on = bytearray(b"?" * size), 0
    for offset, data in job.pieces():
        stream[offset : offset + len(data)] = data
        passed_on += len(data)
    assert stream[:OUTPUT_KEPT_BYTES] == b"\xffstart".ljust(OUTPUT_KEPT_BYTES, b"\0")
    assert stream[-OUTPUT_KEPT_BYTES:] == b"end".rjust(OUTPUT_KEPT_BYTES, b"\0")
    assert passed_on < size
    assert not named or (folder / named).stat().st_size == size
    job.forget()
    job.pieces().clear()


def test_jobs_that_share_a_slot_see_nothing_of_each_other(either, folder):
    unblock = "import os; os.set_blocking(1, False); print(os.getppid())"
    for _ in range(3):
        either.run([sys.executable, "-S", "-c", unblock], folder=folder, env={"A": "1"}).wait()
        job = either.run('echo "[$A]"; head -c 300000 /dev/zero', folder=folder)
        assert job.wait().exit_code == 0
        assert job.text() == "[]\n" + "\0" * 300_000


def test_short_jobs_reuse_their_slot(either, folder):
    parents = set()
    for _ in range(20):
        job = either.run("echo $PPID", folder=folder, cpus=3)
        job.wait()
        parents.add(job.text())
    assert len(parents) < 10


def test_each_signal_that_is_asked_for_is_delivered_once(machine, folder):
    script = f"trap 'echo usr1' USR1; trap 'echo usr2; exit' USR2; echo ready; {UNTIL_GO}"
    job = machine.run(script, folder=folder)
    job.printed()
    job.change(signals=[signal.SIGUSR1]).printed(2)
    job.change(signals=[signal.SIGUSR1]).change(signals=[signal.SIGUSR1, signal.SIGUSR2]).wait()
    assert job.text().split() == ["ready", "usr1", "usr2"]
