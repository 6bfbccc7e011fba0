"""Which of the caller's environment variables may travel with a job."""

import re
from collections.abc import Callable, Mapping

# The server stores an environment as it is, and backs it up.
SECRETS = ("CLUSTERMGR_TOKEN", "CLUSTERMGR_JOIN_CODE", "CLUSTERMGR_SECRET_KEY")


def sendable(variables: Mapping[str, str], warn: Callable[[str], None]) -> dict[str, str]:
    kept = {}
    for name, value in variables.items():
        if re.search("[\udc80-\udcff]", name + value):
            warn(f"the variable {name!a} is not UTF-8, so jobs do not get it.")
        elif name not in SECRETS:
            kept[name] = value
    return kept
