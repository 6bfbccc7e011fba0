"""Checks an installation, and says how to mend what it finds.

machine     what any machine can check: its disk, cgroups and GPUs, and the server it talks to
cluster     what takes the database: its schema, the scheduler and the nodes
gpus        the nodes' cards: isolation, faults, and free ones that no job can use
"""

from collections.abc import Iterator

from clustermgr.core.errors import ClusterError
from clustermgr.launcher import django_project
from clustermgr.launcher.doctor import machine
from clustermgr.launcher.doctor.findings import Finding, problem
from clustermgr.launcher.home import Home


def examine(home: Home) -> Iterator[Finding]:
    yield from machine.check(home)
    if not django_project.has_database(home):
        return
    try:
        with django_project.entered():
            from clustermgr.launcher.doctor import cluster

            yield from cluster.check()
    except ClusterError as error:  # such a message says what to do
        yield problem("database", str(error), "")
