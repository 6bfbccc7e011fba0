import contextlib
import io
from typing import NamedTuple

import pytest
from django.test import Client

from clustermgr.accounts import tokens
from clustermgr.accounts.models import Token
from clustermgr.core import http
from clustermgr.dialects.slurm import commands


class Said(NamedTuple):
    status: int
    out: str
    err: str


class Link:
    """Takes requests straight to Django."""

    def __init__(self, url, token, pin):
        self.client = Client(headers={"Authorization": f"Bearer {token}"})

    @contextlib.contextmanager
    def stream(self, method, target, body, headers, timeout):
        answer = self.client.generic(method, target, body or b"", "application/json")
        answer.status = answer.status_code
        yield answer

    def chunks(self, answer):
        return [answer.content]


@pytest.fixture
def slurm(pool, monkeypatch):
    """Runs a command in this process, against `pool`, as alice unless `user` is given."""
    monkeypatch.setattr(http, "Connection", Link)
    monkeypatch.setenv("CLUSTERMGR_URL", "http://testserver")
    monkeypatch.setattr("gc.disable", lambda: None)

    def run(line, *more, user=None):
        issued = tokens.issue(Token.Kind.USER, name="test", user=user or pool.alice)
        monkeypatch.setenv("CLUSTERMGR_TOKEN", issued.secret)
        name, *arguments = line.split()
        with (
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            status = commands.run(name, [*arguments, *more])
        return Said(status, out.getvalue(), err.getvalue())

    return run
