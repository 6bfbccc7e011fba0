"""Real jobs on a real cluster, whose second node shares no folder with the submitter."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import psutil
import pytest

from tests.live import Clusters
from tests.waiting import wait_until

FAR = 'requirements = Machine == "far"'


@pytest.fixture(scope="module")
def cluster():
    with Clusters() as start:
        cluster = start("--cpus=4", "--memory=4G")
        options = ("--cpus=4", "--memory=4G", "--no-shared-folders", "--attribute=Room=7")
        cluster.add_agent(*options, name="far")
        yield cluster


@pytest.fixture
def submit(cluster, tmp_path):
    def run(text, *arguments, script=None, check=True):
        if script:
            (tmp_path / "run.sh").write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / "run.sh").chmod(0o755)
        (tmp_path / "job.sub").write_text(f"executable = run.sh\n{text}")
        return cluster.run("submit", "job.sub", *arguments, cwd=tmp_path, check=check)

    return run


def id_of(terse):
    return terse.stdout.split(".")[0]


def followers(cluster):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if {"clustermgr.client.follower", cluster.url} <= set(process.info["cmdline"] or ())
    ]


def logged(path):
    htcondor2 = pytest.importorskip("htcondor2")
    return list(htcondor2.JobEventLog(str(path)).events(stop_after=0))


def story(path, job=0):
    return [event.type.name for event in logged(path) if event.proc == job]


def test_files_travel_and_come_home_by_themselves(cluster, submit, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("a", "b", "common"):
        (tmp_path / "data" / name).write_text(f"{name}\n")

    printed = submit(
        f"{FAR}\narguments = $(name) $$(Room)\ntransfer_input_files = data/common, data/$(name)\n"
        "input = data/common\noutput = out/$(Cluster)/$INT(Process,%02d)\nlog = job.log\n"
        "queue name in a b",
        script="cat common $1 > $1.result; mkdir sub; touch sub/x; cat; echo $2\n"
        "[ $1 = a ] || exit 3",
    )

    cluster_id = printed.stdout.split()[-1].rstrip(".")
    assert printed.stdout == f"Submitting job(s)..\n2 job(s) submitted to cluster {cluster_id}.\n"
    assert (tmp_path / "job.log").read_text().count("Job submitted") == 2
    wait_until(lambda: (tmp_path / "job.log").read_text().count("Job terminated") == 2)
    assert (tmp_path / "a.result").read_text() == "common\na\n"
    assert (tmp_path / "b.result").read_text() == "common\nb\n"
    assert (tmp_path / "out" / cluster_id / "01").read_text() == "common\n7\n"
    assert not {"sub", "common", "a"} & {path.name for path in tmp_path.iterdir()}
    ends = {e.proc: e["ReturnValue"] for e in logged(tmp_path / "job.log") if "ReturnValue" in e}
    assert ends == {0: 0, 1: 3}
    assert story(tmp_path / "job.log", 1) == ["SUBMIT", "EXECUTE", "JOB_TERMINATED"]
    wait_until(lambda: not followers(cluster))


def test_a_batch_name_may_hold_the_cluster_id(cluster, submit):
    job = id_of(submit("batch_name = fit $(Cluster)\nqueue", "-terse", script="true"))
    assert f"fit {job}" in cluster.run("show", job).stdout


def test_a_node_that_shares_the_folder_runs_the_job_in_it(submit, tmp_path):
    submit('requirements = Machine != "far"\noutput = o\nqueue', "--wait", script="pwd")
    assert (tmp_path / "o").read_text() == f"{tmp_path}\n"


def test_wait_takes_over_from_a_dead_follower_and_doubles_nothing(cluster, submit, tmp_path):
    text = f"{FAR}\nhold = true\nlog = job.log\nmax_retries = 1\nqueue"
    job = id_of(submit(text, "-terse", script="echo $CLUSTERMGR_ATTEMPT > result; exit 1"))
    wait_until(lambda: "Job was held" in (tmp_path / "job.log").read_text())
    [follower] = followers(cluster)
    follower.kill()
    cluster.run("release", job, env={"CLUSTERMGR_HOME": str(tmp_path), **login(cluster)})

    assert cluster.run("wait", job, check=False).returncode == 1
    assert (tmp_path / "result").read_text() == "2\n"
    (tmp_path / "result").write_text("edited")
    cluster.run("fetch", job)
    assert (tmp_path / "result").read_text() == "edited"
    (tmp_path / "result").unlink()
    cluster.run("fetch", job)
    assert (tmp_path / "result").read_text() == "2\n"
    run = ["EXECUTE", "JOB_EVICTED", "EXECUTE", "JOB_TERMINATED"]
    assert story(tmp_path / "job.log") == ["SUBMIT", "JOB_HELD", "JOB_RELEASED", *run]

    cluster.run("retry", job)
    wait_until(lambda: (tmp_path / "job.log").read_text().count("Job terminated.") == 2)
    assert story(tmp_path / "job.log")[7:] == ["SUBMIT", *run]


def login(cluster):
    return {"CLUSTERMGR_URL": cluster.url, "CLUSTERMGR_TOKEN": cluster.token}


def test_the_example_runs_and_can_be_fetched_elsewhere(cluster, tmp_path):
    example = shutil.copytree(Path(__file__).parents[3] / "examples/htcondor", tmp_path / "example")
    done = cluster.run("submit", "count.sub", "top=1", "--terse", "--wait", cwd=example)
    assert "Warning" not in done.stderr
    assert (example / "results/moss.txt").read_text().split() == ["3", "the"]

    elsewhere = {"CLUSTERMGR_HOME": str(tmp_path / "laptop"), **login(cluster)}
    shutil.rmtree(example / "results")
    cluster.run("fetch", id_of(done), env=elsewhere)
    assert (example / "results/tides.txt").exists()
    cluster.run("fetch", f"{id_of(done)}.1", "--to", tmp_path / "copy", env=elsewhere)
    assert [path.name for path in tmp_path.glob("copy/*/results/*")] == ["tides.txt"]


def test_a_url_is_fetched_and_folders_come_back(submit, tmp_path):
    (tmp_path / "served").mkdir()
    (tmp_path / "served/in.txt").write_text("from the web\n")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            submit(
                f"transfer_input_files = http://127.0.0.1:{server.server_port}/in.txt\n"
                "transfer_output_files = plots, flat/\n"
                'transfer_output_remaps = "plots = p/$(Process)"\nqueue',
                "--wait",
                script="mkdir -p plots/empty flat; cp in.txt plots; cp run.sh flat/tool",
            )
        finally:
            server.shutdown()
    assert (tmp_path / "p/0/in.txt").read_text() == "from the web\n"
    assert (tmp_path / "p/0/empty").is_dir()
    assert (tmp_path / "tool").stat().st_mode & 0o100


def test_the_parallel_universe_gives_each_node_its_own_output(submit, tmp_path):
    text = "universe = parallel\nmachine_count = 2\noutput = out.$(Node)\nerror = err\nqueue"
    submit(text, "--wait", script="echo $_CONDOR_PROCNO")
    assert [(tmp_path / f"out.{rank}").read_text() for rank in (0, 1)] == ["0\n", "1\n"]
    assert (tmp_path / "err.1").exists()


def test_a_refusal_names_the_clause_and_takes_back_the_whole_file(cluster, submit):
    text = "hold = true\nqueue\nexecutable = /bin/true\nrequirements = Cpus > 0 && Room == 8\nqueue"
    refused = submit(text, script="true", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "Room == 8" in refused.stderr
    assert cluster.query("SELECT state FROM jobs_application ORDER BY id DESC LIMIT 1") == [
        ("KILLED",)
    ]
