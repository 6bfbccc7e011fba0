"""Tokens that let a running job call clustermgr as its owner.

One is derived from its attempt, so a launch writes no row for it, and it dies with the attempt.
"""

import re
from functools import lru_cache
from hmac import HMAC
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.utils.crypto import constant_time_compare, salted_hmac
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from clustermgr.accounts.authentication import TokenAuthentication, secret_in
from clustermgr.accounts.permissions import as_job
from clustermgr.core.errors import Forbidden
from jobs.models import Attempt
from nodes.models import Installation

_SECRET = re.compile(r"cmjob_([0-9]{1,18})_[0-9a-f]{64}")
# Work, and what `why` and Slurm's commands read. Nothing that would outlast the job, as a token.
_ROUTES = re.compile(
    r"/api/v1/(job-clusters|applications|attempts|containers|events|files|tunnels)/"
)
_READ_ROUTES = re.compile(r"/api/v1/(nodes|labels|queues|usage|users/me)/")


class JobToken(NamedTuple):
    attempt_id: int


def secret_for(attempt_id: int, installation: Installation) -> str:
    # After a restore the same id goes to another attempt, but the epoch is new.
    signed = _signer(installation.epoch).copy()
    signed.update(b"%d" % attempt_id)
    return f"cmjob_{attempt_id}_{signed.hexdigest()}"


@lru_cache(maxsize=1)
def _signer(epoch: str) -> HMAC:
    return salted_hmac(__name__, f"{epoch} ", algorithm="sha256")


def find(secret: str) -> tuple[User, JobToken] | None:
    if not (shaped := _SECRET.fullmatch(secret)):
        return None
    attempt_id = int(shaped[1])
    live = Attempt.objects.filter(pk=attempt_id, ended_at=None)
    owner = User.objects.filter(pk__in=live.values("application__cluster__owner"), is_active=True)
    is_genuine = constant_time_compare(secret, secret_for(attempt_id, Installation.load()))
    if not (is_genuine and (user := owner.first())):
        return None
    return as_job(user), JobToken(attempt_id)


class JobTokenAuthentication(BaseAuthentication):
    authenticate_header = TokenAuthentication.authenticate_header

    def authenticate(self, request: Request) -> tuple[User, JobToken] | None:
        secret = secret_in(request.META.get("HTTP_AUTHORIZATION", "")) or ""
        if not _SECRET.fullmatch(secret):
            return None
        if not (found := find(secret)):
            raise AuthenticationFailed(
                "This job's token is no longer good: its attempt has ended, or its owner is "
                "disabled."
            )
        path = request.path_info
        if not (_ROUTES.match(path) or (request.method == "GET" and _READ_ROUTES.match(path))):
            raise Forbidden("A job's own token may not do this. Run `clustermgr login` first.")
        return found


class JobTokenScheme(OpenApiAuthenticationExtension):
    target_class = JobTokenAuthentication
    name = "jobToken"

    def get_security_definition(self, auto_schema: Any) -> Any:
        return {"type": "http", "scheme": "bearer", "description": "A job's CLUSTERMGR_JOB_TOKEN."}
