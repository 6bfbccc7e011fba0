"""Job clusters on a real HTCondor pool, which shares no folder with the agent or the user."""

import json
import os
import signal
from types import SimpleNamespace

import psutil
import pytest

from tests import condor_pool
from tests.live import Clusters
from tests.terminal import Terminal
from tests.waiting import wait_until

pytestmark = [
    pytest.mark.skipif(
        not condor_pool.is_installed() and not os.environ.get("CI"),
        reason="no HTCondor: install Debian's condor, or run scripts/htcondor-pool install",
    ),
    pytest.mark.xdist_group("htcondor"),
    pytest.mark.timeout(400),
]

SWEEP = """
executable = job.sh
arguments = $(Process)
transfer_input_files = data/in.$(Process), common
transfer_output_files = result, details
transfer_output_remaps = "result = results/$(Process)"
should_transfer_files = YES
output = out.$(Process)
error = err.$(Process)
request_memory = 100
queue 12
"""
JOB = """#!/bin/sh
echo "job $1"; echo warning >&2
case $1 in 3) exit 3 ;; 5) kill -USR1 $$ ;; 7) exit 0 ;; 9) sleep 600 ;; esac
cat "in.$1" common/a,b > result; mkdir details; echo "$1" > "details/of $1"
"""


@pytest.fixture(scope="module")
def site():
    # A killed schedd's idle claims would otherwise keep their slots for ten minutes.
    settings = ("MAX_JOBS_SUBMITTED = 30", "UNUSED_CLAIM_TIMEOUT = 5", "POLLING_INTERVAL = 1")
    with condor_pool.running(*settings) as pool, Clusters() as start:
        cluster = start("--cpus=4", "--memory=4G")
        shared = f"--shared-path={pool.work}"
        agent = cluster.add_agent("--htcondor", shared, name="campus", env=pool.env)
        yield SimpleNamespace(pool=pool, cluster=cluster, agent=agent, client=cluster.client())
        print(agent.log)


def run(site, *arguments):
    options = ("--terse", "--label", "htcondor", "--memory", "100M")
    return site.client.cluster(site.cluster.run("run", *options, *arguments).stdout.strip())


def row(site, job):
    return site.client.connection.get(f"applications/{job.id}/")


def node(site):
    return site.client.connection.get("nodes/campus/")


def in_pool(cluster):
    return f"-constraint 'JobBatchName == \"clustermgr-{cluster.id}\"'"


def started(site, cluster):
    statuses = f"condor_q {in_pool(cluster)} -af JobStatus"
    wait_until(lambda: site.pool.shell(statuses).split() == ["2"] * len(cluster), timeout=120)
    return cluster


def restart_agent(site):
    arguments = site.agent.process.args[4:]
    site.agent.stop(signal.SIGKILL)
    site.agent.start(*arguments)


def test_the_node_follows_the_pools_slots(site):
    ((cpus, label, status),) = site.cluster.query(
        "SELECT cpus, l.name, status_json FROM nodes_node n JOIN nodes_nodelabel l "
        "ON l.id = label_id WHERE n.name = 'campus'"
    )
    assert (cpus, label) == (8 * 3, "htcondor")
    assert [machine["capacity"]["cpus"] for machine in status["machines"]] == [8]
    too_large = site.cluster.run("run", "--label=htcondor", "--cpus=2", "--", "true", check=False)
    assert "1 CPU" in too_large.stderr


def test_a_sweep_gives_the_same_results_as_on_a_local_agent(site, tmp_path):
    def sweep(name, *edit):
        folder = tmp_path / name
        for path, text in {
            "job.sub": SWEEP,
            "job.sh": JOB,
            "common/a,b": "common\n",
            **{f"data/in.{number}": f"input {number}\n" for number in range(12)},
        }.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        submitted = site.cluster.run("submit", "--terse", "job.sub", "hold=true", cwd=folder)
        cluster = site.client.cluster(submitted.stdout.partition(".")[0])
        site.cluster.run("edit", cluster.id, *edit)
        cluster.release()
        wait_until(lambda: cluster.counts["COMPLETED"] + cluster.counts["FAILED"] == 11, 200)
        cluster[9].remove()
        site.cluster.run("wait", cluster.id, check=False)
        files = {
            str(path.relative_to(folder)): path.read_text()
            for path in folder.rglob("*")
            if path.is_file()
        }
        rows = [row(site, job) for job in cluster]
        return files, [(each["status"], each["exit_code"], each["ending"]) for each in rows]

    local, remote = sweep("local", "--priority=0"), sweep("remote", "--label=htcondor")

    assert remote == local
    files, endings = remote
    assert (files["results/0"], files["details/of 0"]) == ("input 0\ncommon\n", "0\n")
    assert [endings[index] for index in (3, 5, 7, 9)] == [
        ("FAILED", 3, "exited"),
        ("FAILED", None, "exited"),
        ("FAILED", 0, "transfer_failed"),
        ("REMOVED", None, "stopped"),
    ]


def test_any_text_survives_and_stays_out_of_the_job_ad(site):
    text = 'it\'s "$(x)" `y` $z \\ ;, \n\t é ( ) #'
    script = 'printf "%s|%s" "$1" "$SECRET"; cat "$_CONDOR_JOB_AD" >&2'
    cluster = run(site, "--env", f"SECRET={text}", "--", "sh", "-c", script, "sh", text)
    assert cluster.wait(timeout=120)
    assert cluster[0].output() == f"{text}|{text}"
    ad = site.cluster.run("logs", "--stderr", cluster[0].id).stdout
    assert "`y`" not in ad
    assert f'AcctGroupUser = "{row(site, cluster[0])["owner"]}"' in ad
    assert "localhost" in site.cluster.run("show", cluster[0].id, "--json").stdout


def test_folders_notes_and_settings_cross_the_pool_and_a_bad_job_fails_alone(site, tmp_path):
    script = "mkdir -p d/e empty; umask > d/e/mask; mkfifo d/pipe"
    good = {"command": ["sh", "-c", script], "umask": 0o027, "return_folders": True}
    post = site.client.connection.post_once
    bad = site.client.cluster(
        post("job-clusters/", {"command": ["$$(A)"], "label": "htcondor"})["id"]
    )
    cluster = site.client.cluster(post("job-clusters/", {**good, "label": "htcondor"})["id"])
    assert cluster.wait(timeout=120)
    assert not bad.wait(timeout=60)
    site.cluster.run("fetch", cluster.id, cwd=tmp_path)
    home = tmp_path / cluster[0].id
    assert ((home / "d/e/mask").read_text(), (home / "empty").is_dir()) == ("0027\n", True)
    assert "d/pipe" in site.cluster.run("show", cluster[0].id, "--json").stdout


def test_what_happens_in_the_pool_shows_here(site):
    removed, held, evicted = (run(site, "--", "sleep", "600") for _ in range(3))
    slow = run(site, "--time", "1s", "--", "sleep", "600")
    for cluster in (removed, held, evicted):
        started(site, cluster)

    site.pool.shell(f"condor_rm {in_pool(removed)} -reason 'tidying up'")
    site.pool.shell(f"condor_hold {in_pool(held)} -reason 'over quota'")
    site.pool.shell(f"condor_vacate_job {in_pool(evicted)}")

    wait_until(lambda: (removed[0].status, held[0].status) == ("REMOVED", "HELD"))
    assert "tidying up" in row(site, removed[0])["diagnostics"]
    assert "over quota" in row(site, held[0])["diagnostics"]
    wait_until(lambda: row(site, evicted[0])["attempt_count"] == 2)
    assert "Evicted" in row(site, evicted[0])["diagnostics"]
    assert not slow.wait(timeout=60)
    assert row(site, slow[0])["ending"] == "out_of_time"
    evicted.hold()
    wait_until(lambda: evicted[0].status == "HELD")
    wait_until(lambda: not site.pool.shell("condor_q -af ClusterId"))


@pytest.fixture
def cli(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Terminal(site.cluster.home)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("shell", "cannot run shells and notebooks"),
        ("notebook", "cannot run shells and notebooks"),
        ("run --signal USR1@1s", "cannot warn a job before it is stopped"),
        ("run --checkpoint state", "cannot keep a checkpoint"),
        ("run --gpu-share 1G", "cannot share a GPU"),
        ("run --nodes 2", "multi-node"),
    ],
)
def test_what_a_pool_cannot_do_is_refused_by_name(cli, command, words):
    program = "" if command == "notebook" else "-- true"
    assert words in cli(f"{command} --label htcondor {program}", status=1).stderr


def test_a_pools_gpus_are_not_drained_from_here(cli):
    assert "HTCondor pool" in cli("nodes drain campus --gpu 0", status=1).stderr


def test_a_job_is_stopped_with_its_kill_sig_and_nobody_goes_into_it(site, cli, tmp_path):
    mark = site.pool.work / "signalled"
    script = f"trap 'echo USR1 > {mark}; exit' USR1; : > {mark}; while sleep 0.1; do :; done"
    (tmp_path / "job.sub").write_text(
        f"shell = {script}\nkill_sig = USR1\nhold_kill_sig = INT\nrequest_memory = 100\n"
        "clustermgr_label = htcondor\nshould_transfer_files = YES\nqueue"
    )
    submitted = cli("submit --terse job.sub")
    assert "campus cannot give `rm` and `hold` signals of their own" in submitted.stderr
    cluster = site.client.cluster(submitted.stdout.partition(".")[0])
    job = cluster[0].id
    wait_until(lambda: mark.exists() and row(site, cluster[0])["started_at"], timeout=120)
    for line in (f"exec {job} -- true", f"forward {job} 80", f"signal {job} USR1"):
        assert "HTCondor pool" in site.cluster.run(*line.split(), check=False).stderr
    cluster.remove()
    wait_until(lambda: mark.read_text() == "USR1\n")


def test_snapshots_chains_and_requeues_at_the_time_limit_work_there(site, cli, tmp_path):
    there = "--label htcondor --memory 100M"
    (tmp_path / "step.sh").write_text('echo "made $1" | tee "$1.out"')
    (tmp_path / "rows.csv").write_text("name\na\nb\n")
    first = cli.submit(f"{there} --each-row rows.csv --send step.sh -- sh step.sh {{name}}")
    second = cli.submit(f"{there} --after-each {first} --array 2 --preemptible -- echo {{index}}")
    copy = cli.submit(f"{there} --snapshot --begin +1s -- sh step.sh c")
    slow = cli.submit(f"{there} --time 1s --requeue-on-timeout 1 -- sleep 600")
    cli(f"wait {first} {second} {copy}")
    assert [(tmp_path / f"{name}.out").read_text() for name in "ab"] == ["made a\n", "made b\n"]
    assert cli(f"logs {copy}").stdout == "made c\n"
    cli(f"wait {slow}", status=1)
    assert row(site, site.client.cluster(slow)[0])["attempt_count"] == 2


def test_dags_and_sent_input_work_there_with_no_token(site, cli, tmp_path):
    there = "--label htcondor --memory 100M"
    (tmp_path / "step.sub").write_text(
        "shell = echo $(JOB) > $(JOB).out\nrequest_memory = 100\nclustermgr_label = htcondor\n"
        "should_transfer_files = YES\nqueue"
    )
    (tmp_path / "flow.dag").write_text("JOB A step.sub\nJOB B step.sub\nPARENT A CHILD B")
    dag = cli("submit --terse flow.dag").stdout.partition(".")[0]
    script = "sh -c 'cat; echo ${CLUSTERMGR_TOKEN-no token}'"
    (tmp_path / "in").write_text("read\n")
    piped = cli.submit(f"{there} --send in --stdin in --disk 10M --retry-memory 200M -- {script}")
    cli(f"wait {dag} {piped}")
    assert (tmp_path / "B.out").read_text() == "B\n"
    assert cli(f"logs {piped}").stdout == "read\nno token\n"


def test_a_batch_script_runs_there_from_a_shared_path(site):
    script = "#!/bin/bash\n#SBATCH -p htcondor --mem=100M -o slurm.out\necho $SLURM_NTASKS\n"
    site.cluster.run("slurm", "sbatch", "-W", "-n1", input=script, cwd=site.pool.work)
    assert (site.pool.work / "slurm.out").read_text() == "1\n"
    for line in ("srun -p htcondor true", "salloc -p htcondor true"):
        refused = site.cluster.run("slurm", *line.split(), cwd=site.pool.work, check=False)
        assert "cannot run shells" in refused.stderr


def test_why_gives_the_pools_side(site):
    body = {
        "command": ["true"],
        "label": "htcondor",
        "requirements": 'Machine == "no$(such)host" && MY.Project == "x"',
        "attributes": {"Project": '"x"'},
    }
    cluster = site.client.cluster(site.client.connection.post_once("job-clusters/", body)["id"])
    wait_until(lambda: "waiting in the HTCondor pool" in site.cluster.run("why", cluster.id).stdout)
    ad = wait_until(
        lambda: site.pool.shell(f"condor_q {in_pool(cluster)} -af:r Project Requirements")
    )
    assert ad.startswith('"x"')
    assert "no$(such)host" in ad
    cluster.remove()
    cluster.wait(timeout=60)


def test_a_job_cannot_ask_for_the_agents_files(site):
    body = {
        "command": ["true"],
        "label": "htcondor",
        "attributes": {"TransferInput": '"/etc/passwd"'},
    }
    cluster = site.client.cluster(site.client.connection.post_once("job-clusters/", body)["id"])
    assert not cluster.wait(timeout=60)
    assert "may not set +TransferInput" in row(site, cluster[0])["diagnostics"]


def test_killing_the_agent_and_the_schedd_loses_no_job_and_repeats_none(site):
    marks = site.pool.work / "marks"
    cluster = run(site, "--array", "30", "--", "sh", "-c", f"echo {{index}} >> {marks}")
    for done in (0, 4, 10):
        wait_until(lambda done=done: cluster.counts["COMPLETED"] >= done, timeout=120)
        restart_agent(site)
    master = psutil.Process(int((site.pool.folder / "master.pid").read_text().split()[0]))
    (schedd,) = [each for each in master.children() if each.name() == "condor_schedd"]
    schedd.kill()

    assert cluster.wait(timeout=300)
    ran = marks.read_text().split()
    for job in cluster:
        assert 1 <= ran.count(str(job.index)) <= row(site, job)["attempt_count"]


def test_a_full_schedd_makes_the_node_unhealthy_until_it_has_room(site):
    wait_until(lambda: not site.pool.shell("condor_q -af ClusterId"))
    site.pool.shell("echo queue 30 | condor_submit executable=/bin/true hold=true")
    cluster = run(site, "--", "true")
    wait_until(lambda: "The schedd takes no jobs" in node(site)["health_report"])
    assert node(site)["state"] == "UNHEALTHY"
    site.pool.shell("condor_rm -all")
    assert cluster.wait(timeout=120)


def test_a_refused_credential_makes_the_node_unhealthy(site, tmp_path):
    env = site.pool.env | {
        f"_CONDOR_SEC_TOKEN_{kind}DIRECTORY": str(tmp_path) for kind in ("", "SYSTEM_")
    }
    site.cluster.add_agent("--htcondor", "--label=other", name="stranger", env=env)
    nodes = json.loads(site.cluster.run("nodes", "--json").stdout)
    (stranger,) = [each for each in nodes if each["name"] == "stranger"]
    assert stranger["state"] == "UNHEALTHY"
    assert "refuses our credential" in stranger["health_report"]
