"""What `up` needs from Django, done in a passing process so that `up` itself stays small."""

import socket
import subprocess
import sys

import msgspec

from clustermgr.core.errors import BadInput, ClusterError, Refused, Unreachable
from clustermgr.launcher import django_project
from clustermgr.launcher.home import Home
from clustermgr.launcher.supervisor import PYTHON

_EXITS: dict[type[ClusterError], int] = {BadInput: 2, Unreachable: 3}


class Request(msgspec.Struct):
    account: str
    token: str | None  # what client.toml holds now


class Credentials(msgspec.Struct):
    user: str
    token: str
    join_secret: str
    login_path: str
    node_name: str  # of this machine's agent


def prepare(request: Request) -> Credentials:
    """Migrate, and make sure that the account is an administrator with a token."""
    child = subprocess.run(
        [*PYTHON, __name__], input=msgspec.json.encode(request), stdout=subprocess.PIPE
    )
    if child.returncode:
        kind = next((kind for kind, code in _EXITS.items() if code == child.returncode), Refused)
        raise kind(child.stdout.decode() or "The database could not be prepared.")
    return msgspec.json.decode(child.stdout, type=Credentials)


def _prepare_here(request: Request) -> Credentials:
    django_project.set_up()
    from clustermgr.accounts import bootstrap
    from clustermgr.launcher import schema

    schema.migrate()
    user = bootstrap.first_administrator(request.account)
    return Credentials(
        user=user.username,
        token=bootstrap.client_token(user, request.token),
        join_secret=bootstrap.join_token(),
        login_path=bootstrap.login_path(user),
        node_name=_node_name(),
    )


def _node_name() -> str:
    from clustermgr.agent import control
    from clustermgr.agent.enrolment import Enrolment

    try:
        return Enrolment(Home.find().path / control.FOLDER, None, None, "").name
    except BadInput:  # it has yet to join
        return socket.gethostname()


if __name__ == "__main__":
    try:
        credentials = _prepare_here(msgspec.json.decode(sys.stdin.buffer.read(), type=Request))
    except ClusterError as error:
        print(error, end="")
        sys.exit(_EXITS.get(type(error), 1))
    except KeyboardInterrupt:
        sys.exit(1)
    sys.stdout.buffer.write(msgspec.json.encode(credentials))
