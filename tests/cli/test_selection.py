"""Acting on jobs by what they are, rather than by id."""

import os
from pathlib import Path

import pytest

from clustermgr import BadInput
from tests.terminal import until_file
from tests.waiting import wait_until


@pytest.fixture
def name():
    return f"n{os.urandom(4).hex()}"


def test_jobs_are_picked_by_name_and_status(cli, name):
    ours = cli.submit(f"--hold --array 4 --max-running 1 --name a-{name} -- {until_file('never')}")
    other = cli.submit("--hold -- true")
    assert [row["id"] for row in cli.json(f"q --name {name.upper()}")] == [ours]

    assert cli(f"release --name {name}").stdout == "Released 4 jobs.\n"
    wait_until(lambda: "RUNNING" in cli.statuses(ours))
    assert cli(f"hold {ours}.3 --status idle").stdout == "Held 1 job.\n"
    assert len(cli.json(f"q {ours} --status held --status running")) == 2
    assert cli(f"rm --name {name}").stdout == "Removed 3 jobs.\nStopping 1 running job.\n"

    assert cli.statuses(other) == ["HELD"]
    assert "with that name" in cli(f"release --name {name}", status=1).stderr
    cli("rm --all")
    assert cli.statuses(other) == ["REMOVED"]


@pytest.mark.parametrize("line", ["rm", "rm --name ''", "hold --cause ' '", "retry 1 --all"])
def test_a_selection_is_never_wider_than_was_meant(offline, line):
    assert "--all" in offline(line, status=2).stderr


def test_one_cause_is_retried_and_waited_for(cli, live, name):
    script = "test -e fixed || exit {code}"
    cluster = cli.submit(f"--wait --name {name} --each code=3,4,3,5 -- sh -c '{script}'", status=1)
    Path("fixed").touch()
    assert [job["index"] for job in cli.json(f"q {cluster} --cause exit-3")] == [0, 2]

    cli(f"retry {cluster} --cause exit-3 --wait", status=1)
    assert cli.statuses(cluster) == ["COMPLETED", "FAILED", "COMPLETED", "FAILED"]
    assert live.client().cluster(cluster).retry(cause="exit-5") == 1
    assert "4 completed" in cli(f"retry --name {name} --wait").stdout


def test_python_picks_by_status(cli, live):
    cluster = live.client().cluster(cli.submit(f"--hold --array 3 -- {until_file('never')}"))
    cluster[0].release()

    assert cluster.remove(status="held") == 2
    with pytest.raises(BadInput, match="one or more of HELD"):
        cluster.hold(status=[])


def test_a_time_limit_is_extended(cli):
    limited, endless = cli.submit("--hold --time 90m -- true"), cli.submit("--hold -- true")

    cli(f"edit {limited} --time +1h")

    assert cli.json(f"show {limited}.0")["time_limit_seconds"] == 9000
    assert "limit" in cli(f"edit {endless} --time +1h", status=1).stderr


def test_a_reason_is_shown_for_an_array_on_one_line(cli):
    cluster = cli.submit("--hold --array 3 -- true")
    cli(f"rm {cluster} --reason 'wrong\ninput'")

    for line, status in (("why {}", 0), ("show {}", 0), ("wait {}", 1), ("wait {}.0", 1)):
        assert "wrong input" in cli(line.format(cluster), status=status).output


def test_an_option_that_takes_one_value_says_so_when_repeated(cli):
    assert "--queue is given 2 times" in cli("q --queue nowhere --queue default").stderr
    assert len(cli.json("nodes --state running --state lost")) == 1
