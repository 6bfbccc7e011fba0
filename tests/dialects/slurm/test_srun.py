"""srun and salloc on a real cluster, through the installed commands."""

import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.dialects.slurm import transcripts
from tests.dialects.slurm.shell import Shell
from tests.live import CLUSTERMGR, Clusters
from tests.tunnels.terminals import PROMPT, Screen, plain_shell
from tests.waiting import wait_until

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def shell(live, tmp_path):
    return Shell(live, tmp_path)


@pytest.mark.timeout(300)
def test_steps_go_as_in_slurm(shell):
    recorded = Path(__file__).with_name("steps.txt").read_text()
    assert transcripts.run(recorded, **shell.options) == recorded


def test_an_interrupted_srun_takes_its_waiting_job_with_it(shell):
    with subprocess.Popen(
        ["srun", "--hold", "true"], stderr=subprocess.PIPE, text=True, **shell.options
    ) as srun:
        job = srun.stderr.readline().split()[2]
        srun.send_signal(signal.SIGTERM)
    assert shell.job(job)["status"] == "REMOVED"


def test_srun_says_what_ended_its_job(shell):
    edit = f"{shlex.join(CLUSTERMGR)} edit $SLURM_JOB_ID --time 1s >/dev/null"
    said = shell(f"! srun bash -c {shlex.quote(f'{edit}; exec sleep 100')} 2>&1")
    assert "time limit" in said.splitlines()[-1]


def test_at_a_terminal_salloc_gives_a_shell_and_srun_a_terminal_in_its_job(shell):
    env = shell.options["env"] | plain_shell(shell.folder)
    with Screen(["salloc"], env, shell.folder) as screen:
        job = screen.see(r"Granted job allocation (\d+)")[1]
        screen.see(PROMPT)
        screen.type("srun --pty $SHELL\n")
        screen.see(PROMPT)
        screen.type("sh -c 'echo in $CLUSTERMGR_JOB_ID $(stty size); exec sleep 100'\n")
        screen.see(f"in {job}.0 30 100")
        screen.type("\x03")
        screen.see(PROMPT)
        screen.type("exit 7\n")
        screen.see(PROMPT)
        screen.type("exit\n")
        assert screen.status() == 7
    assert shell.ended(job)["exit_code"] == 7


@pytest.mark.parametrize(("prefix", "heard"), [("B:", "script\n"), ("", "task\n")])
def test_a_warning_reaches_either_the_script_or_the_tasks_once(shell, prefix, heard):
    job = shell.submit(
        f"-t 10 --signal={prefix}USR1@90",
        "trap 'echo script; touch go' USR1\n"
        f"""srun bash -c "trap 'echo task; touch go' USR1; touch up; {UNTIL_GO}; sleep .2" &\n"""
        "wait; wait",
    )
    wait_until((shell.folder / "up").exists)
    shell.cluster.run("edit", job, "--time", "91s")
    assert (shell.ended(job)["status"], shell.read("out")) == ("COMPLETED", heard)


@pytest.fixture(scope="module")
def two_nodes():
    with Clusters() as start:
        cluster = start("--cpus=2", "--gpus=2")
        cluster.add_agent("--cpus=2", "--gpus=2")
        yield cluster


class TestOnTwoNodes:
    @pytest.fixture
    def shell(self, two_nodes, tmp_path):
        return Shell(two_nodes, tmp_path)

    def test_the_script_runs_once_and_its_tasks_on_both(self, shell):
        job = shell.submit(
            "-N 2 -n 3 --export=ALL,GONE=1,WORLD_SIZE=3",
            """echo $SLURM_TASKS_PER_NODE $RANK; unset GONE; export NEW=new; mkdir in; cd in
            echo fed | srun -l bash -c 'echo $SLURM_NODEID $SLURM_LOCALID $NEW $GONE $RANK \
                $WORLD_SIZE ${PWD##*/} $(cat) ${CLUSTERMGR_CONTAINER_ID: -1}' | sort
            last=$(scontrol show hostnames | tail -1)
            [ $(srun -N 1 -n 1 -w $last printenv SLURMD_NODENAME) != $SLURMD_NODENAME ] && echo two
            srun -n 2 sh -c '[ $SLURM_PROCID = 0 ] || kill -9 $$' 2>&1 | cut -d: -f4-
            srun -n 2 sh -c 'exit $((SLURM_PROCID + 4))' 2>/dev/null""",
        )
        assert shell.ended(job)["exit_code"] == 5
        assert shell.read("out").splitlines() == [
            "2,1",
            "0: 0 0 new 3 in fed 1",
            "1: 0 1 new 3 in fed 1",
            "2: 1 0 new 3 in fed 2",
            "two",
            " task 1: Killed",
        ]

    def test_steps_that_run_at_once_get_different_nodes_and_gpus(self, shell):
        task = "echo $SLURM_STEP_NODELIST:$CUDA_VISIBLE_DEVICES >> seen"
        all_there = "until [ $(wc -l < seen) = 4 ]; do sleep 0.05; done"
        job = shell.submit(
            "-n 4 --gpus-per-task 1",
            f"for i in 1 2 3 4; do srun -N 1 -n 1 sh -c '{task}; {all_there}' & done; wait",
        )
        assert shell.ended(job)["status"] == "COMPLETED"
        seen = {tuple(line.split(":")) for line in shell.read("seen").split()}
        assert (len(seen), {gpu for _, gpu in seen}) == (4, {"0", "1"}), shell.read("out")

    def test_tasks_outlast_the_server_and_still_get_signals(self, shell):
        task = 'trap "echo heard; exit 3" USR1; echo up; sleep 100 & wait'
        job = shell.submit("-N 2", f"srun -l bash -c '{task}' & {UNTIL_GO}; kill -USR1 $!; wait $!")
        wait_until(lambda: shell.read("out").count("up") == 2)
        shell.cluster.part("server").kill()
        wait_until(lambda: "Reconnecting" in shell.read("out"))
        (shell.folder / "go").touch()
        wait_until(lambda: "1: heard" in shell.read("out"))
        assert shell.ended(job)["exit_code"] == 3
        assert "0: heard" in shell.read("out")

    def test_srun_and_salloc_from_outside(self, shell):
        said = shell(
            "srun -N 2 -l sh -c 'echo $SLURM_NNODES $RANK $SLURM_JOB_ID; exit 2'", status=2
        )
        job = said.split()[-1]
        assert sorted(said.splitlines()) == [f"0: 2 {job}", f"1: 2 {job}"]
        assert shell.ended(job)["exit_code"] == 2
        salloc = f"PATH=/usr/bin:/bin {shlex.join(CLUSTERMGR)} slurm salloc"  # with no install
        assert len(set(shell(f"{salloc} -N 2 srun printenv SLURMD_NODENAME").split())) == 2
