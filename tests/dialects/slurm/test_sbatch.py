"""Batch scripts on a real cluster."""

import getpass
import io
import shlex
import socket
from pathlib import Path

import pytest

from clustermgr.dialects.slurm import commands
from tests.terminal import Terminal
from tests.waiting import wait_until


@pytest.fixture
def sbatch(live, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLUSTERMGR_HOME", str(live.home))
    monkeypatch.setattr("gc.disable", lambda: None)

    def run(line, script=None, status=0):
        """Its id, or what it wrote to stderr if it has none."""
        if script is not None:
            Path("job.sh").write_text(script)
        code = commands.run("sbatch", ["--parsable", *shlex.split(line)])
        out, run.stderr = capsys.readouterr()
        assert code == status, run.stderr
        return int(out) if out else run.stderr

    return run


def variables(path):
    return dict(line.split("=", 1) for line in Path(path).read_text().splitlines() if "=" in line)


def test_the_script_as_submitted_runs_with_its_arguments_and_both_streams_in_one_file(sbatch, live):
    script = (
        "#!/bin/bash -e\necho \"$# $2 {index} \"'$$(Memory)'\necho é >&2\n" + "# long\n" * 30_000
    )
    job = sbatch("--hold job.sh a 'b c'", script)
    Path("job.sh").write_text("#!/bin/sh\necho edited")
    cli = Terminal(live.home)
    cli(f"release {job}")
    cli(f"wait {job}")
    assert Path(f"slurm-{job}.out").read_text() == "2 b c {index} $$(Memory)\né\n"


def test_flags_beat_variables_which_beat_directives(sbatch, monkeypatch):
    monkeypatch.setenv("SBATCH_JOB_NAME", "variable")
    monkeypatch.setenv("SBATCH_ACCOUNT", "variable")
    directives = "#SBATCH -J script -A script -n 2 -c 2 --mem-per-cpu=100 --qos=high\n#SBATCH -o o"
    job = sbatch("-W -J flag --mem=300 job.sh", f"#!/bin/sh\n{directives}\nenv")
    expected = {"JOB_NAME": "flag", "JOB_ACCOUNT": "variable", "JOB_ID": str(job), "NTASKS": "2"}
    expected |= {"CPUS_ON_NODE": "4", "MEM_PER_NODE": "300", "JOB_NUM_NODES": "1", "PROCID": "0"}
    assert {name: variables("o")[f"SLURM_{name}"] for name in expected} == expected
    assert "SLURM_MEM_PER_CPU" not in variables("o")
    assert sbatch.stderr == "sbatch: warning: --qos is not honoured.\n"


def test_an_array_keeps_its_indexes_and_wait_gives_the_highest_exit_code(sbatch):
    wrap = "--wrap 'echo $SLURM_ARRAY_TASK_COUNT; exit $SLURM_ARRAY_TASK_ID'"
    job = sbatch(f"-W -a 7,0-4:2%2 -J n -o new/%x_%A_%a%% {wrap}", status=7)
    assert {path.name: path.read_text() for path in Path("new").iterdir()} == {
        f"n_{job}_{task}%": "4\n" for task in (0, 2, 4, 7)
    }


def test_patterns_that_only_the_node_can_fill_and_appending(sbatch, monkeypatch):
    Path("kept").write_text("before\n")
    Path("in").write_text("after\n")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"#!/bin/sh\ncat; echo e >&2")))
    job = sbatch("-W --open-mode=append -i in -o kept -e 'a b/%u.%N.%6j'")
    host = socket.gethostname().partition(".")[0]
    assert Path("kept").read_text() == "before\nafter\n"
    assert Path(f"a b/{getpass.getuser()}.{host}.{job:06}").read_text() == "e\n"


def test_export_and_chdir(sbatch, monkeypatch, tmp_path):
    monkeypatch.setenv("KEPT", "1")
    monkeypatch.setenv("LOST", "2")
    Path("there").mkdir()
    sbatch("-W -D there -o o --export=KEPT,NEW=\"'a,b'\" --wrap env")
    got = variables("there/o")
    assert [got.get(name) for name in ("KEPT", "LOST", "NEW")] == ["1", None, "a,b"]
    assert (got["PWD"], got["SLURM_SUBMIT_DIR"]) == (f"{tmp_path}/there", str(tmp_path))


def test_a_script_has_our_srun_without_an_install(sbatch):
    sbatch("-W -n 2 -o o --wrap 'srun -l printenv SLURM_NTASKS | sort'")
    assert Path("o").read_text() == "0: 2\n1: 2\n"


def test_dependencies(sbatch, live):
    first = sbatch("-H -J only -a 3,5 --wrap 'echo $SLURM_ARRAY_TASK_ID >> order'")
    second = sbatch("-J only -d singleton --wrap 'echo second >> order; exit 1'")
    third = sbatch(f"-d afterok:{first}_5,afternotok:{second} --wrap 'echo third >> order'")
    cli = Terminal(live.home)
    cli(f"release {first}")
    wait_until(lambda: cli.statuses(third) == ["COMPLETED"])
    assert Path("order").read_text().split()[2:] == ["second", "third"]


@pytest.mark.parametrize(
    ("line", "said", "status"),
    [
        ("--test-only", "to start at", 0),
        ("--test-only -c 999", "Requested node configuration is not available", 1),
        ("-c 999", "Batch job submission failed", 1),
        ("-p nowhere", "invalid partition specified: nowhere", 1),
        ("-a 5-1", "Invalid job array specification", 1),
        ("-d afterok:99999", "Job dependency problem", 1),
        ("--container x", "--container is not supported", 1),
        ("--gres=scratch:1", "--gres=scratch:1 is not supported", 1),
    ],
)
def test_these_queue_nothing(sbatch, live, line, said, status):
    before = live.query("SELECT count(*) FROM jobs_jobcluster")
    assert said in sbatch(f"{line} --wrap true", status=status)
    assert live.query("SELECT count(*) FROM jobs_jobcluster") == before


def test_submit_knows_a_batch_script(sbatch, live):
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -c 2 -o o\necho $SLURM_CPUS_PER_TASK $1")
    Terminal(live.home)("submit --wait job.sh x=1")
    assert Path("o").read_text() == "2 x=1\n"


def test_submit_takes_a_script_without_directives_and_run_warns_of_one_with(sbatch, live):
    cli = Terminal(live.home)
    Path("plain.sh").write_text("#!/bin/bash\necho $SLURM_JOB_NAME > name")
    cli("submit --wait plain.sh")
    assert Path("name").read_text() == "plain.sh\n"
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -c 2")
    assert "`clustermgr submit job.sh` does" in cli("run --dry-run -- bash job.sh").stderr
    assert "#SBATCH" not in cli("run --dry-run -- cat job.sh").stderr
