"""A release's own code, out of the repository's history, on this environment's dependencies.

    cluster = released.cluster(start_cluster, "--cpus=2")  its `up`
    released.upgrade(cluster)                              stop it, and `up` with today's code
    cluster.add_agent(env=released.env())                  its agent and keeper
    cluster.run("q", env=released.env())                   its command line
    released.python(cluster, "import clustermgr ...")      its Python client
    released.cluster(...).run("q", env=released.TODAY)     today's command line, and its server

A test that uses any of these is skipped where the history is absent.
"""

import functools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live import HOME, Installation
from tests.release.pins import RELEASES

REPOSITORY = Path(__file__).parents[2]
OLDEST = next(iter(RELEASES))
TODAY = {"PYTHONPATH": ""}


@functools.cache
def source(version):
    commit = RELEASES[version]
    try:
        git = ["git", "-C", REPOSITORY, "archive", commit]
        archive = subprocess.run(git, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone whose history has {version}, commit {commit}")
    folder = HOME.path / f"release-{version}"
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def env(version=OLDEST):
    """With these variables, every process of clustermgr's is the release's."""
    return {"PYTHONPATH": str(source(version))}


@functools.cache
def _migrated_home(version):
    template = Installation(HOME.path / f"template-{version}", env(version))
    template.run("manage", "migrate", "--skip-checks")
    (template.home / "secret").unlink()
    return template.home


def cluster(clusters, *arguments, version=OLDEST, variables=None):
    made = clusters.unstarted(*arguments, env=env(version) | (variables or {}))
    subprocess.run(["cp", "-a", _migrated_home(version), made.home], check=True)
    return made.up()


def upgrade(installation, *arguments):
    """Stop a cluster's `up`, or another command, and start today's. Jobs and keeper live on."""
    installation.stop()
    installation.env |= TODAY
    return installation.start(*arguments) if arguments else installation.up()


def python(installation, program, *, version=OLDEST, cwd=None):
    """What the program prints."""
    result = subprocess.run(
        [sys.executable, "-P", "-c", program],
        cwd=cwd or installation.home.parent,
        env=installation.env | env(version),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
