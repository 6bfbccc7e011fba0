import operator
from types import SimpleNamespace

import click
import pytest

from clustermgr.cli import attach
from clustermgr.core.errors import Refused
from clustermgr.core.frames import Exit


@pytest.mark.parametrize("first_end", [Refused("Job 1.0 is not running."), Exit(signal=15)])
@pytest.mark.parametrize("meanwhile", [[("IDLE", 1)], []])
def test_a_shell_whose_node_is_lost_as_it_starts_is_followed(monkeypatch, first_end, meanwhile):
    """The late attempt on the lost node is stopped, and its status is not the job's."""
    states, ends = [("RUNNING", 1)], [Exit(exit_code=7), first_end]

    def row(*_, **__):
        status, attempt = states.pop(0) if states[1:] else states[0]
        result = {"ending": "exited", "exit_code": 7, "signal": None, "notes": [], "cluster": 1}
        return {"status": status, "attempt_count": attempt, **result}

    async def use():
        end = ends.pop()
        states[:] = [*meanwhile, ("RUNNING", 2)] if ends else [("FAILED", 2)]
        if isinstance(end, Refused):
            raise end

    monkeypatch.setattr(attach.follower, "catch_up", lambda *_: [])
    poller = SimpleNamespace(get=row, poll=row, connection=None, outlast=operator.call)
    with pytest.raises(click.exceptions.Exit) as exited:
        attach._until_it_ends(poller, SimpleNamespace(job="1.0"), use)
    assert (exited.value.exit_code, ends) == (7, [])
