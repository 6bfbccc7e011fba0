"""`clustermgr agent` against a real server, over TLS with a pinned certificate."""

import signal

import pytest
from click.testing import CliRunner

from clustermgr.cli import remembered
from clustermgr.cli.main import main
from clustermgr.core import join
from clustermgr.launcher.home import Home
from tests.agent.machine import SLEEP, UNTIL_GO, is_alive
from tests.live import Clusters, Installation
from tests.waiting import wait_until

CODE = join.JoinCode("http://127.0.0.1:1", "secret").encode()


@pytest.fixture(scope="module")
def cluster():
    with Clusters() as start:
        quick_heartbeats = {"CLUSTERMGR_NODE_TIMEOUT_SECONDS": "25"}
        yield start("--no-agent", "--listen=127.0.0.1", env=quick_heartbeats)


def node(cluster, name, column="state"):
    return cluster.query(f"SELECT {column} FROM nodes_node WHERE name = %s", [name])[0][0]


def start_job(cluster, host, folder, script):
    """Returns the job cluster's id and the job's pid."""
    command = ["sh", "-c", f"echo $$ >> pids; {script}"]
    submitted = cluster.run("run", "--terse", "--on", host, "--", *command, cwd=folder)
    pids = folder / "pids"
    return submitted.stdout.strip(), wait_until(lambda: pids.exists() and pids.read_text())


def test_a_killed_agent_comes_back_to_its_job_with_no_code(cluster, tmp_path):
    agent = cluster.add_agent("--cpus=3", "--gpus=2", "--attribute", "Rack=7", name="kept")
    facts = node(cluster, "kept", "facts_json")
    assert (facts["capacity"]["cpus"], len(facts["gpus"]), facts["attributes"]["Rack"]) == (3, 2, 7)
    assert (agent.home / "agent/node.json").stat().st_mode & 0o077 == 0
    assert "Another agent is running" in agent.run("agent", check=False).stderr

    job, pid = start_job(cluster, "kept", tmp_path, f"echo before; {UNTIL_GO}; echo after")
    agent.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    agent.start("agent")
    cluster.run("wait", job)
    assert cluster.run("logs", job).stdout == "before\nafter\n"
    assert (tmp_path / "pids").read_text() == pid

    assert agent.stop() == 0
    assert node(cluster, "kept") == "SHUTDOWN"


def test_an_agent_remembers_each_option_until_it_is_given_again_or_forgotten(cluster):
    options = ("--cpus=3", "--memory=2G", "--gpus=2", "--attribute=Rack=7", "--shared-path=data")
    agent = cluster.add_agent(*options, name="sized")

    def facts_after(*arguments):
        agent.stop()
        agent.start("agent", *arguments)
        agent.wait_for(lambda: "is connected" in agent.log and node(cluster, "sized") == "RUNNING")
        return node(cluster, "sized", "facts_json")

    first = node(cluster, "sized", "facts_json")
    assert "Another agent" in agent.run("agent", "--cpus=9", check=False).stderr
    bare = facts_after()
    assert (bare["capacity"], bare["sharing"]) == (first["capacity"], first["sharing"])
    assert bare["attributes"]["Rack"] == 7
    assert "keeps --cpus=3 --memory=2G --gpus=2 --attribute=Rack=7 --shared-path=/" in agent.log

    assert facts_after("--cpus=5")["capacity"] == first["capacity"] | {"cpus": 5}
    fresh = facts_after("--forget", "--cpus=4")
    assert (fresh["capacity"]["cpus"], "Rack" in fresh["attributes"]) == (4, False)
    assert fresh["capacity"]["memory_mib"] != 2048
    assert Home(agent.home).recall(remembered.RECORD) == {"cpus": ["--cpus=4"]}


def test_a_node_is_unhealthy_while_its_script_fails_and_down_ends_it_all(cluster, tmp_path):
    script = tmp_path / "health"
    script.write_text(f"#!/bin/sh\n[ -e {tmp_path}/mounted ] || echo ERROR /data is missing\n")
    script.chmod(0o755)
    agent = cluster.add_agent("--health-script", script, name="sick")
    assert node(cluster, "sick") == "UNHEALTHY"
    assert "/data is missing" in node(cluster, "sick", "health_report")
    (tmp_path / "mounted").touch()
    _, pid = start_job(cluster, "sick", tmp_path, SLEEP)

    agent.run("down")
    assert agent.process.wait(timeout=60) == 0
    assert not is_alive(pid)


def test_a_name_in_use_a_false_certificate_and_a_removal_each_get_one_line(cluster):
    agent = cluster.add_agent(name="twin")
    other = Installation(agent.home.with_name("other"))
    code = join.decode(cluster.run("nodes", "add", "--terse").stdout)

    def refusal(code):
        result = other.run("agent", "--join", code.encode(), "--name", "twin", check=False)
        (line,) = result.stderr.splitlines()
        return line

    assert "other than the pinned one" in refusal(code._replace(pin="0" * 64))
    assert 'already the node "twin"' in refusal(code)

    cluster.run("nodes", "remove", "twin")
    assert agent.process.wait(timeout=60) == 1
    assert "Join again" in agent.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "has not joined a cluster"),
        (["--join", CODE[:-3]], "not a whole code"),
        (["--join", CODE, "--memory", "4 gigs"], "not a size"),
        (["--join", CODE, "--memory", "0G"], "more than 0"),
        (["--join", CODE, "--label", "a b"], "not a label"),
        (["--join", CODE, "--attribute", "a-b=1"], "not an attribute name"),
        (["--join", CODE, "--health-script", "/no/such"], "does not exist"),
        (["--join", CODE, "--shared-account", "root"], "root"),
        (["--join", CODE, "--depth", "2"], "--depth needs --htcondor"),
        (["--join", CODE, "--htcondor", "--no-cgroups"], "--no-cgroups has no meaning with"),
    ],
)
def test_bad_options_are_refused_before_joining(tmp_path, arguments, complaint):
    result = CliRunner().invoke(main, ["agent", *arguments], env={"CLUSTERMGR_HOME": str(tmp_path)})
    assert (result.exit_code, complaint in result.output) == (2, True), result.output


def test_a_removed_agent_that_is_restarted_with_its_old_code_stays_out(cluster):
    agent = cluster.add_agent(name="retiree")
    as_its_unit_would = agent.process.args[agent.process.args.index("agent") :]
    cluster.run("nodes", "remove", "retiree")
    agent.process.wait(timeout=60)

    refused = agent.run(*as_its_unit_would, check=False, timeout=30)
    assert refused.returncode == 1
    assert '"retiree" was removed after this join code was made' in refused.stderr
    assert node(cluster, "retiree", "retired") is True

    agent.start("agent", "--join", cluster.run("nodes", "add", "--terse").stdout.strip())
    agent.wait_for(lambda: node(cluster, "retiree") == "RUNNING")
