"""Which of the caller's environment variables may travel with a job."""

import os
import re
from collections.abc import Callable, Mapping

from clustermgr.core import job_variables

# The server stores an environment as it is, and backs it up.
SECRETS = (
    "CLUSTERMGR_TOKEN",
    "CLUSTERMGR_JOIN_CODE",
    "CLUSTERMGR_SECRET_KEY",
    "CLUSTERMGR_OIDC_CLIENT_SECRET",
    "CLUSTERMGR_JOB_TOKEN",
)
# What a snapshot is of: a hash, with "-dirty" if need be. It says nothing of a job's own jobs.
GIT_COMMIT = "CLUSTERMGR_GIT_COMMIT"


def sendable(variables: Mapping[str, str], warn: Callable[[str], None]) -> dict[str, str]:
    kept, own = {}, job_variables.inherited(os.environ)
    for name, value in variables.items():
        if re.search("[\udc80-\udcff]", name + value):
            warn(f"the variable {name!a} is not UTF-8, so jobs do not get it.")
        elif name not in (*SECRETS, GIT_COMMIT) and (name in own or name not in os.environ):
            kept[name] = value
    return kept
