"""From the ids in a path to rows: 400 for one that is malformed, 404 for one that is unknown."""

from django.contrib.auth.models import User

from clustermgr.control import actions
from clustermgr.core.errors import Forbidden, NotFound
from clustermgr.core.ids import YarnId, parse_yarn_id
from clustermgr.yarn.errors import MalformedId
from jobs import selection
from jobs.models import Application

_JAVA_NAMES = {
    "application": "ApplicationId",
    "appattempt": "AppAttemptId",
    "container": "ContainerId",
}


def parse_id(text: str, kind: str) -> YarnId:
    named = parse_yarn_id(text)
    if named is None or named.kind != kind:
        raise MalformedId(f"Invalid {_JAVA_NAMES[kind]}: {text}")
    return named


def find_app(app_id: str) -> Application:
    parse_id(app_id, "application")
    try:
        return selection.find_job(app_id)
    except NotFound:
        raise NotFound(f"app with id: {app_id} not found") from None


def find_own_app(app_id: str, user: User, deed: str) -> Application:
    job = find_app(app_id)
    if not actions.may_manage(user, job.cluster):
        raise Forbidden(f"Unauthorized attempt to {deed} appid {app_id} by remote user {user}")
    return job
