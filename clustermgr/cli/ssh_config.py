import os
import shlex
import subprocess
import sys

import click

from clustermgr.cli.output import say

HOST_PREFIX = "job-"


@click.command("ssh-config")
@click.option("--proxy", "host", hidden=True)
@click.option("--home", hidden=True)
def ssh_config(host: str | None, home: str | None) -> None:
    """Print what ssh needs in order to reach running jobs as job-ID.

    scp, sftp, rsync, `ssh -L` and the remote modes of editors then work too, with no key to manage.
    Rank 1 of a multi-node job is job-12.0-rank1.

    \b
    Examples:
      clustermgr ssh-config >> ~/.ssh/config
      ssh job-12.0
      scp job-12.0:train.log .
    """
    if home:
        os.environ["CLUSTERMGR_HOME"] = home
    if host:
        _be_the_proxy(host)
        return
    # An editor starts ssh without this shell's PATH and variables.
    command = [sys.executable, "-P", "-m", "clustermgr", "ssh-config"]
    if home := os.environ.get("CLUSTERMGR_HOME"):
        command += ["--home", os.path.abspath(os.path.expanduser(home))]
    line = subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)
    say(
        f"""
# clustermgr's jobs. ssh talks to a program on this machine, which has a new key each time.
Host {HOST_PREFIX}*
    ProxyCommand {line.replace("%", "%%")} --proxy %h
    StrictHostKeyChecking no
    UserKnownHostsFile {os.devnull}
    LogLevel ERROR""",
        lines=True,
    )


def _be_the_proxy(host: str) -> None:
    import asyncio

    from clustermgr.cli.inside import complain
    from clustermgr.client.connection import Connection
    from clustermgr.client.inside import ssh
    from clustermgr.client.inside.opening import Place
    from clustermgr.core.errors import BadInput
    from clustermgr.core.frames import Purpose

    job, _, rank = host.removeprefix(HOST_PREFIX).partition("-rank")
    if rank and not rank.isdecimal():
        raise BadInput(f'"{host}" is not of the form {HOST_PREFIX}12.0 or {HOST_PREFIX}12.0-rank1.')
    place = Place(Connection.configured(), job, int(rank or 0))
    place.check(Purpose.EXEC)
    asyncio.run(ssh.serve(place, complain))
