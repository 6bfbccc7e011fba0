"""A job gives the result that it gives in a shell, or `run` says why it cannot."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests import nginx


@pytest.fixture
def shell(cli, live):
    """Run a line in a real shell, where `clustermgr` is the command."""

    def run(line, status=0):
        path = f"{Path(sys.executable).parent}{os.pathsep}{live.env['PATH']}"
        result = subprocess.run(
            ["bash", "-c", line], env=live.env | {"PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == status, result
        assert "Traceback" not in result.stderr
        assert "Exception" not in result.stderr
        return result

    return run


def test_the_callers_umask_and_limits_are_the_jobs(shell):
    settings = "umask 077; ulimit -Ss 65536; ulimit -Sn 777; ulimit -St 5000; ulimit -v 99000000"
    job = "bash -c 'touch made; ulimit -s; ulimit -n; ulimit -t; ulimit -v'"

    result = shell(f"{settings}; clustermgr run --wait -- {job}")

    assert result.stdout.split() == ["65536", "777", "5000", "unlimited"]
    assert Path("made").stat().st_mode & 0o777 == 0o600
    assert "`ulimit -v` stays on this machine" in result.stderr


def test_late_macros_are_plain_text_in_arguments_variables_and_values(cli):
    line = "--each 'x=$$(Cpus)' -- sh -c 'echo \"$0 $KEPT $1\"' '$$(Memory)' {x}"

    result = cli(f"run --wait {line}", env={"KEPT": "$$([1+1])"})

    assert result.stdout == "$$(Memory) $$([1+1]) $$(Cpus)\n"


def test_a_job_that_submits_a_job_does_not_pass_on_its_own_booking(shell):
    inner = "clustermgr run --wait --cpus 3 -- printenv OMP_NUM_THREADS MKL_NUM_THREADS"

    result = shell(f"clustermgr run --wait --cpus 2 --env MKL_NUM_THREADS=7 -- {inner}")

    assert result.stdout.split() == ["3", "7"]
    assert "will be replaced" not in result.stderr


def test_what_will_not_arrive_as_typed_gets_a_warning(cli):
    assert "CUDA_VISIBLE_DEVICES" in cli("run --hold --env CUDA_VISIBLE_DEVICES=1 -- true").stderr
    assert "{index} becomes 0" in cli("run --dry-run -- echo {index}").stderr
    assert "Warning" not in cli("run --dry-run --array 1 -- echo {index}").stderr
    assert cli("run --dry-run --each 'text={index}' -- echo {text}").stdout.endswith("'{index}'\n")


@pytest.mark.parametrize("python", [".venv/bin/python", "python"])
def test_a_virtual_environment_keeps_its_packages_in_a_scratch_folder(cli, python):
    venv.create(".venv", symlinks=True)
    next(Path(".venv/lib").glob("*/site-packages")).joinpath("own.py").write_text("X = 7")
    Path("p.py").write_text("import own; print(own.X)")
    env = {"PATH": f".venv/bin:{os.environ['PATH']}"}

    assert cli(f"run --wait --send p.py -- {python} p.py", env=env).stdout == "7\n"


def test_new_subfolders_come_back(cli):
    Path("in").touch()

    cli("run --wait --send in -- sh -c 'mkdir -p a/b empty; echo deep > a/b/c'")

    assert Path("a/b/c").read_text() == "deep\n"
    assert Path("empty").is_dir()


@pytest.mark.parametrize("send", ["", "--send other"])
def test_input_comes_from_a_file_or_a_pipe_and_only_when_asked_for(cli, send):
    for name in ("other", "0.txt", "1.txt"):
        Path(name).write_text(f"from {name}\n")
    data = bytes(range(256))

    assert cli(f"run --wait {send} --stdin - -- cat", input=data).stdout_bytes == data
    assert cli(f"run --wait {send} -- cat", input="not for the job").stdout == ""
    sweep = cli.submit(f"--wait {send} --array 2 --stdin {{index}}.txt -- cat")
    assert cli(f"logs {sweep}").stdout == "from 0.txt\nfrom 1.txt\n"
    assert sorted(os.listdir()) == ["0.txt", "1.txt", "other"]


def test_input_may_be_another_commands_output(shell):
    assert shell("clustermgr run --wait --stdin <(seq 3) -- tac").stdout == "3\n2\n1\n"


@pytest.mark.parametrize("send", ["", "--send in"])
def test_output_files_keep_what_every_attempt_wrote(cli, send):
    Path("in").touch()
    Path("o").write_text("from an earlier run\n")
    script = "n=$CLUSTERMGR_ATTEMPT; echo out $n; echo err $n >&2; test $n = 3"

    cli(f"run --wait {send} --retries 2 --output o --error e -- sh -c '{script}'")

    assert Path("o").read_text() == "out 1\nout 2\nout 3\n"
    assert Path("e").read_text() == "err 1\nerr 2\nerr 3\n"


def test_one_file_can_take_both_streams(cli):
    cli("run --wait --output both --error ./both -- sh -c 'echo a; echo b >&2; echo c'")

    assert Path("both").read_text() == "a\nb\nc\n"


def test_a_dry_run_shows_each_job_and_needs_no_server(offline):
    Path("in").touch()
    line = "--range n=1..2 --each 'h=\"64,64\",8' --stdin in --error 'e {index}' -- echo {n} {h}"

    assert offline(f"run --dry-run {line}").stdout.splitlines() == [
        "1.0  echo 1 64,64 < in 2> 'e 0'",
        "1.1  echo 1 8 < in 2> 'e 1'",
        "1.2  echo 2 64,64 < in 2> 'e 2'",
        "1.3  echo 2 8 < in 2> 'e 3'",
    ]


@pytest.mark.parametrize("command", ["run -- true", "submit job.sub", "fetch {} --to here"])
def test_a_deleted_working_folder_is_named(cli, shell, command):
    Path("in").touch()
    cluster = "fetch" in command and cli.submit("--wait --send in -- touch result")

    result = shell(
        f"mkdir gone; cd gone; rmdir ../gone; clustermgr {command.format(cluster)}",
        status=1 if cluster else 2,
    )

    assert "current folder has been deleted" in result.stderr


def test_closed_and_full_streams_are_named(shell):
    assert "standard output is closed" in shell("clustermgr run --wait -- echo hi >&-").stderr
    assert "input is closed" in shell("clustermgr run --stdin - -- cat <&-", status=2).stderr
    assert shell("clustermgr run --wait -- sh -c 'echo a; echo b >&2' 2>&-").stdout == "a\n"

    full = shell("clustermgr run --terse --hold -- true > /dev/full", status=1).stderr

    assert "Submitted job cluster" in full
    assert "Cannot write to standard output: No space left" in full


def test_an_event_log_that_is_a_pipe_is_named(cli):
    os.mkfifo("pipe")
    Path("job.sub").write_text("executable = /bin/true\nlog = pipe\nqueue")

    result = cli("submit --wait job.sub", status=2)

    assert "pipe is a named pipe" in result.stderr


def test_behind_nginx_a_file_passes_or_is_named_with_the_limit(cli, live):
    Path("small").write_bytes(os.urandom(1000))
    Path("large").write_bytes(os.urandom(3 * 2**20))

    with nginx.proxy(live.url) as url:
        env = {"CLUSTERMGR_URL": url}
        cli("run --hold --send small -- true", env=env)
        refusal = cli("run --hold --send large -- true", env=env, status=2).stderr

    assert "/large (3 MiB)" in refusal
    assert "client_max_body_size" in refusal
