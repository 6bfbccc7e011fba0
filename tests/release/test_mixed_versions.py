"""A lab upgrades its head with jobs running, and its nodes and laptops over the next month."""

import json
import re
import shlex
from pathlib import Path

import psutil
import pytest

from clustermgr import JobDescription
from clustermgr.core.errors import ClusterError
from clustermgr.core.version import VERSION
from tests.release import released
from tests.terminal import Terminal
from tests.waiting import wait_until

OLD = released.OLDEST
# It notes each start, so that a second run cannot pass for the first.
UNTIL_GO = (
    "echo $$ >> {0}/starts; echo before; until [ -e {0}/go ]; do sleep 0.05; done; echo after"
)


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def started(work):
    starts = work / "starts"
    return psutil.Process(int(wait_until(lambda: starts.exists() and starts.read_text())))


def is_released_code(process):
    return process.environ().get("PYTHONPATH") == str(released.source(OLD))


def keeper_of(job):
    return [each for each in job.parents() if "clustermgr.agent.keeper" in each.cmdline()][-1]


def test_a_state_folder_is_upgraded_in_place_with_jobs_of_every_kind(start_cluster, work):
    cluster = released.cluster(start_cluster, "--cpus=1")

    def run(line):
        return int(cluster.run("run", "--terse", *shlex.split(line), cwd=work).stdout)

    (work / "in.txt").write_text("sent\n")
    (work / "copy.sub").write_text(
        "shell = cat in.txt > copy$(Process).txt\ntransfer_input_files = in.txt\nlog = copy.log\n"
        "should_transfer_files = YES\nqueue 2"
    )
    ended = run("-- echo done long ago")
    cluster.run("wait", ended)
    running = run(f"-- sh -c '{UNTIL_GO.format(work)}'")
    job = started(work)
    waiting = int(cluster.run("submit", "--terse", "copy.sub", cwd=work).stdout.split(".")[0])
    held = run("--hold --each word=one,two -- echo {word}")
    dependent = run(f"--after {running} -- echo at last")
    assert is_released_code(keeper_of(job))

    released.upgrade(cluster)

    cli = Terminal(cluster.home)
    assert not is_released_code(cluster.part("server"))
    assert len(list(cluster.home.glob("backups/*"))) == 1
    assert [cli.statuses(each) for each in (ended, running, waiting, held, dependent)] == [
        *(["COMPLETED"], ["RUNNING"], ["IDLE"] * 2, ["HELD"] * 2, ["IDLE"])
    ]
    assert f"cluster {running}" in cli(f"why {dependent}").stdout
    assert [node["state"] for node in cli.json("nodes")] == ["RUNNING"]

    (work / "go").touch()
    cli(f"release {held}")
    cli(f"wait {running} {waiting} {held} {dependent} --timeout 2m")

    assert [cli(f"logs {each}").stdout for each in (ended, running, f"{held}.1", dependent)] == [
        *("done long ago\n", "before\nafter\n", "two\n", "at last\n")
    ]
    assert (work / "starts").read_text() == f"{job.pid}\n"
    assert [(work / f"copy{index}.txt").read_text() for index in (0, 1)] == ["sent\n"] * 2
    assert len(re.findall("^005 ", (work / "copy.log").read_text(), re.MULTILINE)) == 2
    stored = (
        "SELECT (SELECT sum(length(data)) FROM jobs_outputchunk), sum(size) FROM jobs_storedfile"
    )
    assert cluster.query("SELECT output_bytes, file_bytes FROM quotas_kept") == cluster.query(
        stored
    )


def test_an_old_agent_runs_what_it_can_and_is_upgraded_under_a_job(start_cluster, work):
    cluster = start_cluster("--no-agent")
    agent = cluster.add_agent("--cpus=2", name="old", env=released.env())
    cli = Terminal(cluster.home)
    running = cli.submit(f"-- sh -c '{UNTIL_GO.format(work)}'")
    job = started(work)
    old_keeper = keeper_of(job)
    assert is_released_code(old_keeper)

    needs_more = cli.submit("-- echo '$$(Memory)'")
    assert cli("run --wait -- echo plain").stdout == "plain\n"

    assert cli.statuses(needs_more) == ["IDLE"]
    wait_until(lambda: "leave $$( in a job's text as it is" in cli(f"why {needs_more}").stdout)
    assert OLD in (listed := cli("nodes").output)
    assert listed.count(", or ") == 1
    findings = json.loads(cluster.run("doctor", "--json", check=False).stdout)
    [finding] = [each for each in findings if OLD in each["text"] and each["level"] != "ok"]
    assert "old" in finding["text"]
    assert "upgrade" in finding["fix"].lower()

    released.upgrade(agent, "agent", "--cpus=2")

    cli(f"wait {needs_more} --timeout 2m")
    assert cli(f"logs {needs_more}").stdout == "$$(Memory)\n"
    assert job.is_running()
    assert OLD not in cli("nodes").output.replace(VERSION, "")
    (work / "go").touch()
    cli(f"wait {running} --timeout 2m")
    assert cli(f"logs {running}").stdout == "before\nafter\n"
    assert (work / "starts").read_text() == f"{job.pid}\n"
    wait_until(lambda: not old_keeper.is_running() or old_keeper.status() == psutil.STATUS_ZOMBIE)


def test_the_old_command_line_works_against_todays_server(live, work):
    def old(line, status=0):
        result = live.run(*shlex.split(line), cwd=work, env=released.env(), check=False)
        assert result.returncode == status, result
        return result.stdout

    assert old("--version") == f"clustermgr {OLD}\n"
    (work / "in.txt").write_text("sent\n")
    assert old("run --wait --send in.txt -- sh -c 'cp in.txt out.txt; echo hi'") == "hi\n"
    assert (work / "out.txt").read_text() == "sent\n"

    sweep = int(old("run --terse --hold --each code=0,3 -- sh -c 'echo {code}; exit {code}'"))
    assert "on hold" in old(f"why {sweep}")
    old(f"edit {sweep} --time 1h")
    old(f"release {sweep}")
    old(f"wait {sweep}", status=1)
    assert [job["status"] for job in json.loads(old(f"q {sweep} --json"))] == [
        "COMPLETED",
        "FAILED",
    ]
    assert "code 3" in old(f"show {sweep}")
    assert "FAILED" in old(f"show {sweep}.1")
    assert old(f"logs {sweep}.1") == "3\n"
    for listing, word in (("q", str(sweep)), ("nodes", "RUNNING"), ("queues", "default")):
        assert word in old(listing)
    assert "CPU" in old("usage")


def test_the_old_python_client_works_against_todays_server(live, work):
    program = """
from clustermgr import Client, JobDescription
sweep = JobDescription(shell="echo $(Item); exit $(Process)", output="$(Item).txt", log="log")
sweep.set(should_transfer_files="YES").queue(items=["a", "b"])
failed = []
cluster = Client().submit(sweep, on_failure=lambda event: failed.append(event.job.index))
print(cluster.wait(timeout=100), failed, [(job.status.value, job.output()) for job in cluster])
held = Client().submit(JobDescription(executable="/bin/true", hold=True))
print(held[0].status.value, held.remove("enough"), held[0].status.value)
"""
    assert released.python(live, program, cwd=work).splitlines() == [
        r"False [1] [('COMPLETED', 'a\n'), ('FAILED', 'b\n')]",
        "HELD 1 REMOVED",
    ]
    assert (work / "b.txt").read_text() == "b\n"


def test_todays_client_works_against_the_old_server(start_cluster, work):
    cluster = released.cluster(start_cluster, "--cpus=2")
    cli = Terminal(cluster.home)
    assert is_released_code(cluster.part("server"))

    (work / "in.txt").write_text("sent\n")
    assert cli("run --wait --send in.txt -- sh -c 'cp in.txt out.txt; echo hi'").stdout == "hi\n"
    assert (work / "out.txt").read_text() == "sent\n"
    sweep = cli.submit("--hold --output {code}.txt --each code=0,3 -- sh -c 'echo a; exit {code}'")
    after = cli.submit(f"--after-any {sweep} --send in.txt -- cat in.txt")
    cli(f"edit {sweep} --time 1h")
    cli(f"release {sweep}")
    cli(f"wait {sweep}", status=1)
    cli(f"wait {after}")
    assert cli(f"logs {sweep}.1").stdout == (work / "3.txt").read_text() == "a\n"
    for line in (f"show {sweep}", f"show {sweep}.1", f"q {sweep}"):
        assert "failed" in cli(line).stdout.lower()
    assert "Exited with code 3" in cli(f"why {sweep}").stdout
    for line, word in (("q", sweep), ("nodes", "RUNNING"), ("queues", "default"), ("usage", "CPU")):
        assert str(word) in cli(line).stdout
    cli(f"retry {sweep}")
    client = cluster.client()
    assert client.submit(JobDescription(shell="echo from Python", output="p.txt")).wait(100)
    assert Path("p.txt").read_text() == "from Python\n"

    assert f"The server runs {OLD}, so $$(" in cli("run --wait -- echo '$$(Memory)'").stderr

    Path("mail.sub").write_text("shell = true\nnotification = error\nkill_sig = INT\nqueue")
    assert (
        "kill_sig is not honoured. It needs clustermgr 1.1" in cli("submit --wait mail.sub").stderr
    )

    # What the server cannot do is refused by version, and nothing is queued without it.
    before = cluster.query("SELECT count(*) FROM jobs_jobcluster")
    for line in ("run --stdin - -- cat", f"run --after {sweep} --send later.txt -- true"):
        assert "needs clustermgr 1.1" in cli(line, status=1, input="piped").stderr
    Path("flow.dag").write_text("JOB A mail.sub")
    assert "A DAG file needs clustermgr 1.1" in cli("submit flow.dag", status=1).stderr
    with pytest.raises(ClusterError, match=r"needs clustermgr 1\.1"):
        client.submit(JobDescription(executable="/bin/true", priority="-$(Cluster)"))
    assert cluster.query("SELECT count(*) FROM jobs_jobcluster") == before
