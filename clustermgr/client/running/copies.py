"""A submission like an earlier one."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from clustermgr.client.connection import Connection
from clustermgr.client.running.sweeps import template
from clustermgr.client.running.terms import occasions, with_parents
from clustermgr.core.errors import Refused
from clustermgr.core.specs import Submission


def copy_of(
    connection: Connection,
    cluster_id: int,
    *,
    env: Iterable[tuple[str, str]] = (),
    notify: Sequence[str] | None = None,
    no_requeue: bool = False,
    **spec_fields: Any,
) -> Submission:
    """What is given holds for every job. A field of None stays as it was."""
    path = f"job-clusters/{cluster_id}/"
    owner = connection.get(path)["owner"]
    if owner != connection.get("users/me/")["username"]:
        raise Refused(f"Job cluster {cluster_id} is {owner}'s, and a copy would run as you.")
    submission = msgspec.convert(connection.get(f"{path}submission/"), Submission)
    if submission.interactive:
        raise Refused(
            f"Job cluster {cluster_id} was interactive. Start one with `clustermgr shell`."
        )
    given = {
        name: value
        for name, value in with_parents(spec_fields).items()
        if value not in (None, [], {})
    }
    given = {name: value for name, value in given.items() if value is not False}
    given |= {"requeue": False} if no_requeue else {}
    given |= {"notify": occasions(notify)} if notify else {}
    if "gpu_share_mib" in given:  # either takes the other's place
        given = {"gpus": 0} | given
    elif "gpus" in given:
        given = {"gpu_share_mib": None} | ({} if given["gpus"] else {"gpu_model": None}) | given
    own_env = {name: template(value) for name, value in env}
    for change in submission.changes:
        change.fields = {name: own for name, own in change.fields.items() if name not in given}
        if "env" in change.fields:
            change.fields["env"] |= own_env
    changes = [change for change in submission.changes if change.fields]
    has_macros = any("$$(" in value for value in own_env.values())
    was_plain = not any("$$(" in text for text in (*submission.command, *submission.env.values()))
    return replace(
        submission,
        env=submission.env | own_env,
        literal=submission.literal or (has_macros and was_plain),
        changes=changes,
        **given,
    )
