"""What a pool is sent, run here as its machine would; and what its holds mean."""

import os
import resource
import shutil
import subprocess

import msgspec
import pytest

from clustermgr.agent.files.cache import Cache
from clustermgr.agent.files.sender import Sender
from clustermgr.core.errors import BadInput
from clustermgr.core.messages import Report
from clustermgr.core.specs import UNLIMITED, Input, OutputMode
from clustermgr.core.states import Ending

pytest.importorskip("classad2")

from clustermgr.agent.htcondor import scripts
from clustermgr.agent.htcondor.description import describe
from clustermgr.agent.htcondor.job_ads import JobAd, JobStatus
from clustermgr.agent.htcondor.sandbox import Sandbox


@pytest.fixture
def on_pool(machine):
    """Returns a job's report, what it printed, and its results."""

    def run(command, **fields):
        root = machine.new_folder()
        sandbox = Sandbox.create(root, machine.start(command, **fields))
        sandbox.stage(Cache(root / "cache", machine.store))
        there = {"cwd": sandbox.job_folder, "env": {"PATH": "/usr/bin:/bin", "TMPDIR": "/tmp"}}
        prefix = []
        if image := fields.get("image"):
            prefix = [shutil.which("apptainer"), "--quiet", "exec", "--bind", root, image]
            subprocess.run(["chmod", "-R", "a+rwX", root], check=True)
            there["user"] = "daemon" if os.geteuid() == 0 else None
        ran = subprocess.run([*prefix, "/bin/sh", scripts.RUN], stdout=subprocess.PIPE, **there)
        subprocess.run([f"./{scripts.PACK}"], check=True, **there)
        report = Report(1, started_at=1, ending=Ending.EXITED, exit_code=ran.returncode)
        sandbox.collect(report, Sender(machine.store))
        files = {result.path: machine.store.files.get(result.digest) for result in report.results}
        return report, ran.stdout.decode(), files

    return run


@pytest.mark.parametrize("return_folders", [True, False])
def test_the_same_files_return_as_from_a_local_node(machine, on_pool, return_folders):
    names = ("kept", "moved", "data/kept", "data/changed", "same/kept")
    fields = {
        "inputs": [*(Input(name, machine.store.add(b"x")) for name in names), Input("empty")],
        "return_folders": return_folders,
    }
    script = (
        "mv moved renamed; echo y >> data/changed; mkdir -p 'a b/c' hollow; echo z > 'a b/c/$d'; "
        "touch -t 197001020000 unpacked; mkfifo pipe; ln -s nowhere 'a b/link'; "
        "mkdir same/__pycache__; touch same/__pycache__/kept.pyc"
    )
    local, (report, _, files) = machine.run(script, **fields), on_pool(script, **fields)
    assert files == local.results()
    assert files.keys() >= {"renamed", "unpacked"}
    assert sorted(report.notes) == sorted(local.report.notes) != []


def test_the_submitters_settings_hold_or_are_named(on_pool):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    report, printed, _ = on_pool(
        "umask; ulimit -s; ulimit -n; echo $TMPDIR $TEMP; mktemp -u > /dev/null",
        umask=0o077,
        limits={"stack": 2**20, "nofile": UNLIMITED, "nproc": 10},
        env={"TMPDIR": "/no/such/folder", "TEMP": "0.7"},
    )
    assert (report.exit_code, printed.split()) == (
        0,
        ["0077", "1024", f"{most_files}", "/tmp", "0.7"],
    )
    for note, name in zip(report.notes, ("TMPDIR", "nproc", "nofile"), strict=True):
        assert name in note


def test_a_job_in_a_shared_folder_reads_sent_input_and_continues_its_output(
    machine, on_pool, folder
):
    (folder / "log").write_text("stale\n")
    for ran_before in (False, True):
        on_pool(
            ["cat"],
            folder=folder,
            inputs=[Input("piped", machine.store.add(b"line\n"))],
            stdin_input="piped",
            stdout="log",
            output_mode=OutputMode.CONTINUE,
            launch={"ran_before": ran_before},
        )
    assert (os.listdir(folder), (folder / "log").read_text()) == (["log"], "line\nline\n")


def test_an_images_path_is_kept_and_its_entry_point_runs(on_pool, image):
    fields = {"image": image, "env": {"PATH": "/home/alice/bin"}}
    assert on_pool(["/bin/sh", "-c", "echo $PATH"], **fields)[1].startswith("/opt/tools:")
    assert on_pool(["", "--help", "$HOME"], **fields)[1] == "entry --help $HOME\n"


def test_only_a_real_late_macro_is_refused(machine):
    def description(word, **fields):
        start = machine.start(
            ["echo", word], variables=["v"], launch={"values": ["$$(x)"]}, **fields
        )
        return describe(start, start.spec(), "agent")

    assert description("$$(Memory)", literal=True) == description("{v}")
    with pytest.raises(BadInput, match="not filled in on a pool"):
        description("$$(Memory)")


@pytest.mark.parametrize(
    ("code", "subcode", "ending"),
    [
        (34, 102, Ending.OUT_OF_MEMORY),
        (34, 0, Ending.OUT_OF_MEMORY),
        (21, 102, Ending.OUT_OF_MEMORY),
        (34, 104, Ending.OUT_OF_DISK),
        (21, 104, Ending.OUT_OF_DISK),
        (21, 0, Ending.HELD_OUTSIDE),
        (1, 102, Ending.HELD_OUTSIDE),
    ],
)
def test_a_hold_is_for_memory_or_disk_as_its_subcode_says(code, subcode, ending):
    ad = {"JobStatus": JobStatus.HELD, "HoldReasonCode": code, "HoldReasonSubCode": subcode}
    report = msgspec.convert({"ClustermgrContainer": 1, "HoldReason": "why", **ad}, JobAd).report()
    assert (report.ending, report.message) == (ending, "why")
