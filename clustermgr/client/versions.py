"""Talking to a server that is older than this client.

A server refuses fields, parameters and routes that it does not know, and gives its version with
the refusal. So a new option needs no code here, and an up-to-date server is asked nothing more.
"""

import re

from clustermgr.core.errors import Refused
from clustermgr.core.version import VERSION

WITHOUT_HEADER = "1.0.0"
_UNKNOWN = re.compile(r"\S+ is an unknown field\.|There is no (parameter|route) ")


class ServerTooOld(Refused):
    """`field` is the field or parameter that the server lacks, or None for a whole route."""

    def __init__(self, server_version: str, field: str | None = None) -> None:
        self.server_version = server_version
        super().__init__(self.about(field or "That"), field=field)

    def about(self, what: str) -> str:
        needed = ".".join(map(str, release_of(VERSION)))
        return (
            f"{what} needs clustermgr {needed} on the server, which runs {self.server_version}. "
            "Ask its administrator to upgrade it."
        )


def release_of(version: str) -> tuple[int, ...]:
    """(1, 1) for 1.1.3 and for 1.1.0.dev0: nothing is added between them."""
    return tuple(map(int, re.findall("[0-9]{1,9}", version)[:2]))


def is_older(server_version: str) -> bool:
    return release_of(server_version) < release_of(VERSION)


def is_refusal_of_news(server_version: str, message: str) -> bool:
    return is_older(server_version) and bool(_UNKNOWN.match(message))
