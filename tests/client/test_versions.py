"""This client, and the server of 1.0.0."""

from pathlib import Path

import pytest

from clustermgr import Refused
from tests.live import Clusters
from tests.release import released
from tests.terminal import Terminal


@pytest.fixture(scope="module")
def old():
    with Clusters() as clusters:
        yield released.cluster(clusters, "--cpus=2")


@pytest.fixture
def cli(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("text\n")
    return Terminal(old.home)


def test_what_the_client_adds_is_left_out_and_named_only_if_it_matters(cli):
    plain = cli("run --wait --stdin in --output o --error e -- cat")
    parent = cli.submit("--send in -- touch result")
    lossy = cli(f"run --wait --send in --after {parent} -- echo '$$(x)'")

    assert plain.stdout == "text\n"
    assert "1.0.0" not in plain.stderr
    for loss in ("$$(...)", "subfolders", "as it is now"):
        assert loss in lossy.stderr
    assert cli(f"logs --tail 1 {parent} {parent + 1}").stdout == "$$(x)\n"
    for line in ("q --name cat", f"show {parent}", f"why {parent}", "nodes", "queues", "usage"):
        assert cli(line).stdout


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("rm --all", "--all"),
        ("hold {} --status idle", "--status"),
        ("q {} --cause exit-1", "--cause"),
        ("edit {} --time +1h", "--time with a +"),
        ("run --stdin - -- cat", "--stdin from a pipe, without --send,"),
        ("run --after {} --send later -- true", "Sending a file that does not exist yet"),
    ],
)
def test_a_new_option_says_which_version_it_needs(cli, line, what):
    cluster = cli.submit("--hold -- true")

    result = cli(line.format(cluster), status=1, input="")

    assert f"{what} needs clustermgr 1.1 on the server, which runs 1.0.0" in result.stderr
    assert max(row["id"] for row in cli.json("q")) == cluster
    assert cli.statuses(cluster) == ["HELD"]


def test_so_does_a_new_route(old):
    with pytest.raises(Refused, match=r"needs clustermgr 1\.1"):
        old.client().connection.get("not-yet-invented/")
