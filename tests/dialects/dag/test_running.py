"""DAGs on a real cluster."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from clustermgr.client.connection import Connection
from tests import condor_pool
from tests.terminal import Terminal
from tests.waiting import wait_until

# It notes its arguments, and exits with the first. With `wait` it first waits for a file.
STEP = """#!/bin/sh
code=$1; shift; echo "$*" >> trace
if [ "$1" = wait ]; then until [ -e "$2" ]; do sleep 0.05; done; fi
exit $code
"""
SUBMIT_FILE = """executable = step
should_transfer_files = NO
x = file
arguments = $(code:0) $(words:job) $(JOB) x=$(x) y=$(y) try=$(RETRY) after=$(DAG_PARENT_NAMES)
queue
"""
EVERYTHING = """
JOB A job.sub
SCRIPT PRE A step 0 pre $JOB $RETRY $MAX_RETRIES x$JOB
VARS ALL_NODES y="all"
VARS A x="lost" y="$(JOB)"
JOB Flaky job.sub
VARS Flaky APPEND x="won" code="$CHOICE(RETRY,1,0)"
RETRY Flaky 2
JOB Saved job.sub
VARS Saved code="3"
SCRIPT POST Saved step 0 post $JOB $RETURN $PRE_SCRIPT_RETURN
JOB Nothing job.sub NOOP
SCRIPT POST Nothing step 0 post $JOB $RETURN
JOB Skipped job.sub
SCRIPT PRE Skipped step 7 pre $JOB
SCRIPT POST Skipped step 0 never
PRE_SKIP Skipped 7
JOB Old job.sub DONE
JOB Unread absent.sub
SCRIPT POST Unread step 0 post $JOB $RETURN
JOB Inline {
  executable = step
  should_transfer_files = NO
  arguments = 0 inline $(JOB)
}
SPLICE S part.dag
JOB Broken job.sub
SCRIPT PRE Broken step 5 pre $JOB $RETRY
SCRIPT POST Broken step 0 never
RETRY Broken 3 UNLESS-EXIT 5
JOB Below job.sub
PARENT Old CHILD A
PARENT A CHILD Flaky Saved Nothing Skipped Unread
PARENT Flaky Saved Nothing Skipped Unread CHILD Inline
PARENT Inline CHILD S
PARENT S CHILD Broken
PARENT Broken CHILD Below
FINAL Last job.sub
SCRIPT POST Last step 1 post $JOB $DAG_STATUS $FAILED_COUNT
"""
# Lines of one set come in any order. This is what DAGMan gives.
EVERYTHING_GIVES = [
    {"pre A 0 0 x$JOB"},
    {"job A x=file y=A try=0 after=Old"},
    {
        *(f"job Flaky x=won y=all try={n} after=A" for n in (0, 1)),
        *("job Saved x=file y=all try=0 after=A", "post Saved 3 -1", "post Nothing 0"),
        *("pre Skipped", "post Unread -1001"),
    },
    {"inline Inline"},
    {"job S+In x=file y= try=0 after=Inline"},
    {"pre Broken 0"},
    {"job Last x=file y= try=0 after="},
    {"post Last 2 1"},
]


def write_files(dag):
    files = {"flow.dag": dag, "job.sub": SUBMIT_FILE, "step": STEP, "part.dag": "JOB In job.sub\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    os.chmod("step", 0o755)


def trace():
    return Path("trace").read_text().splitlines() if os.path.exists("trace") else []


def nodes_run():
    return [line.split(" x=")[0].split()[-1] for line in trace()]


def in_stages(lines):
    lines = iter(lines)
    return [{next(lines, None) for _ in stage} for stage in EVERYTHING_GIVES] + list(lines)


@pytest.fixture
def cli(live, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Terminal(live.home)


@pytest.fixture
def submit(cli):
    submitted = []

    def run(dag, options=""):
        write_files(dag)
        submitted.append(int(cli(f"submit flow.dag -terse {options}").stdout.split(".")[0]))
        return submitted[-1]

    yield run
    for dag in submitted:
        if cli.statuses(dag)[0] in ("IDLE", "HELD"):
            cli(f"rm {dag}")


def states(live, dag):
    nodes = Connection(live.url, live.token).get(f"dags/{dag}/")["nodes"]
    return {node["name"]: node["state"] for node in nodes}


def kill_runner(live, dag):
    """With the shell that would start it again, as a reboot does."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if words[-5:-3] == ["clustermgr.dialects.dag", live.url] and words[-2] == str(dag):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_every_rule_gives_dagmans_order_and_result(cli, submit):
    dag = submit(EVERYTHING)
    said = cli(f"wait {dag} --timeout 2m", status=1).output
    assert in_stages(trace()) == EVERYTHING_GIVES
    assert "Broken failed: Its PRE script exited with code 5." in said


@pytest.mark.skipif(not condor_pool.is_installed(), reason="needs HTCondor, which .ci/run installs")
def test_that_is_what_dagman_gives(tmp_path, monkeypatch):
    quick = ("USER_LOG_SCAN_INTERVAL=1", "MAX_SUBMIT_ATTEMPTS=1", "USE_STRICT=0")
    with condor_pool.running(*(f"DAGMAN_{setting}" for setting in quick)) as pool:
        monkeypatch.chdir(pool.work)
        write_files(EVERYTHING)
        pool.shell("condor_submit_dag flow.dag && condor_wait -wait 150 flow.dag.dagman.log")
        shutil.copy("trace", tmp_path)
        assert "EXITING WITH STATUS 1" in Path("flow.dag.dagman.out").read_text()
        monkeypatch.chdir(tmp_path)
    assert in_stages(trace()) == EVERYTHING_GIVES


def test_a_node_reads_the_submit_file_and_the_input_that_its_parent_sent_home(cli, submit):
    scratch = "should_transfer_files = YES\nqueue"
    Path("draft").write_text(
        f"shell = cat in > out\ntransfer_input_files = in\nlog = log\n{scratch}"
    )
    making = "shell = echo made > in; cp draft use.sub\ntransfer_input_files = draft"
    Path("make.sub").write_text(f"{making}\n{scratch}")
    dag = submit("JOB Make make.sub\nJOB Use use.sub\nPARENT Make CHILD Use")
    after = cli.submit(f"--after {dag} -- cat out")
    cli(f"wait {dag} {after} --timeout 2m")
    assert cli(f"logs {after}").stdout == "made\n"
    assert "005 (" in Path("log").read_text()


def test_retry_runs_only_what_is_not_done_even_within_a_subdag(cli, submit):
    Path("inner.dag").write_text("JOB B job.sub\nJOB C later.sub\nPARENT B CHILD C")
    dag = submit(
        "JOB A job.sub\nSUBDAG EXTERNAL I inner.dag\nJOB D job.sub\n"
        "PARENT A CHILD I\nPARENT I CHILD D"
    )
    cli(f"wait {dag} --timeout 2m", status=1)
    assert nodes_run() == ["A", "B"]
    assert "C failed: Cannot read" in cli(f"why {dag}").stdout
    assert "1 of 3 nodes done, 1 failed" in cli(f"show {dag}").stdout

    shutil.copy("job.sub", "later.sub")
    cli(f"retry {dag}")
    cli(f"wait {dag} --timeout 2m")

    assert nodes_run() == ["A", "B", "C", "D"]


def test_a_held_dag_starts_no_node_and_a_dead_runner_is_followed_by_another(live, cli, submit):
    dag = submit('JOB A job.sub\nVARS A words="wait go"\nJOB B job.sub\nPARENT A CHILD B')
    wait_until(lambda: trace() and states(live, dag)["A"] == "RUNNING")
    assert "0 of 2 nodes done, 1 under way. A waits for job cluster" in cli(f"why {dag}").stdout
    cli(f"hold {dag}")
    kill_runner(live, dag)
    # As if it had died just after submitting A, before it could say so.
    live.query(
        "UPDATE dags_dagnode SET state = 'SUBMITTING' WHERE dag_id = %s AND name = 'A'", [dag]
    )
    live.query("UPDATE dags_dag SET heard_at = now() - interval '1h' WHERE cluster_id = %s", [dag])
    Connection(live.url, live.token).post("applications/release/", {"ids": [str(dag)]})
    assert f"`clustermgr wait {dag}` on that machine" in cli(f"why {dag}").stdout

    cli(f"wait {dag} --timeout 1s", status=4)
    wait_until(lambda: states(live, dag)["A"] == "RUNNING")
    cli(f"hold {dag}")
    Path("go").touch()
    wait_until(lambda: states(live, dag)["A"] == "DONE")
    assert states(live, dag)["B"] == "WAITING"
    cli(f"release {dag}")
    cli(f"wait {dag} --timeout 2m")

    assert nodes_run() == ["A", "B"]


@pytest.mark.parametrize("how", ["rm", "abort"])
def test_a_dag_that_is_stopped_stops_its_jobs_and_scripts_and_runs_its_final_node(
    live, cli, submit, how
):
    dag = submit(
        'JOB Long job.sub\nVARS Long words="wait never"\nRETRY Long 9\nJOB Slow job.sub\n'
        'SCRIPT PRE Slow step 0 wait never\nJOB Bad job.sub\nVARS Bad code="4" words="wait go"\n'
        "ABORT-DAG-ON Bad 4\nFINAL F job.sub\nSCRIPT POST F step 1 final $DAG_STATUS"
    )
    wait_until(lambda: len(trace()) == 3)

    cli(f"rm {dag}") if how == "rm" else Path("go").touch()

    wait_until(lambda: set(states(live, dag).values()) == {"FAILED"})
    assert trace()[3:] == ["job F x=file y= try=0 after=", f"final {4 if how == 'rm' else 3}"]
    wait_until(lambda: cli.statuses(dag) == ["REMOVED" if how == "rm" else "FAILED"])


def test_the_jobs_of_a_dag_without_a_runner_are_removed_with_it(live, cli, submit):
    dag = submit('JOB A job.sub\nVARS A words="wait never"')
    wait_until(trace)
    kill_runner(live, dag)
    cli(f"rm {dag}")
    [node] = cli.json(f"show {dag}")["dag"]["nodes"]
    wait_until(lambda: cli.statuses(node["job_cluster"]) == ["REMOVED"])


def test_one_failed_job_ends_its_nodes_others(cli, submit):
    Path("two.sub").write_text("shell = test $(Process) = 0 && sleep 600; exit 6\nqueue 2")
    dag = submit("JOB A two.sub\nSCRIPT POST A step 0 $RETURN $JOB_COUNT")
    cli(f"wait {dag} --timeout 2m")
    assert trace() == ["6 2"]


def test_a_bad_file_queues_nothing_and_a_dry_run_shows_the_order(live, cli):
    write_files("JOB B job.sub\nJOB A job.sub\nPARENT A CHILD B")
    assert cli("submit flow.dag --dry-run").stdout == "A  job.sub\nB  job.sub\nA -> B\n"
    before = live.query("SELECT count(*) FROM dags_dag")
    write_files("JOB A job.sub\nPARENT A CHILD A")
    assert "flow.dag, line 2" in cli("submit flow.dag", status=2).stderr
    assert live.query("SELECT count(*) FROM dags_dag") == before
