from difflib import unified_diff
from pathlib import Path

import pytest

from tests.dialects.slurm import transcripts


@pytest.mark.timeout(420)
def test_queries_get_the_answers_that_slurm_gave(start_cluster, tmp_path):
    """A cluster of its own, so that ids count from 1 and the node is like Slurm's."""
    cluster = start_cluster("--no-agent")
    cluster.add_agent("--cpus=4", "--memory=4G", "--gpus=0", name="localhost")
    cluster.run("queues", "add", "main", "--default-for", "everyone")
    cluster.run("queues", "retire", "default")
    cluster.run("slurm", "install", tmp_path / "bin")
    recorded = Path(__file__).with_name("queries.txt").read_text()
    env = cluster.env | {"PATH": f"{tmp_path / 'bin'}:{cluster.env['PATH']}"}
    said = transcripts.run(recorded, env=env, cwd=tmp_path)
    differences = "".join(unified_diff(recorded.splitlines(True), said.splitlines(True), n=1))
    assert not differences, differences
