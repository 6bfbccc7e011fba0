import pytest

from tests.terminal import Terminal


@pytest.fixture
def cli(live, tmp_path, monkeypatch):
    """The shared cluster's command line, in an empty folder. What is left running is removed."""
    monkeypatch.chdir(tmp_path)
    terminal = Terminal(live.home)
    [(before,)] = live.query("SELECT coalesce(max(id), 0) FROM jobs_jobcluster")
    yield terminal
    client = live.client()
    unended = "SELECT id FROM jobs_jobcluster WHERE id > %s AND ended_at IS NULL"
    for (cluster,) in live.query(unended, [before]):
        client.cluster(cluster).remove()


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A command line that knows of no cluster."""
    monkeypatch.chdir(tmp_path)
    return Terminal(tmp_path / "home")
