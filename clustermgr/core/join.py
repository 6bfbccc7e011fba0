"""The one word that a join or login line carries: where the server is, and how to trust it."""

import base64
import zlib
from typing import NamedTuple

from clustermgr.core.errors import BadInput

# The prefix also keeps a code from starting with "-", which would read as an option.
PREFIX = "cm1_"


class JoinCode(NamedTuple):
    url: str
    secret: str  # a join token or an invitation; it expires
    pin: str | None = None  # of the server's certificate

    def encode(self) -> str:
        fields = "\n".join((self.url, self.secret, self.pin or "")).encode()
        packed = zlib.compress(fields)  # for its checksum as much as for its size
        return PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def decode(code: str) -> JoinCode:
    """Read a code as it was pasted, even if a terminal or a mail program wrapped it."""
    text = "".join(code.split())
    try:
        if not text.startswith(PREFIX):
            raise ValueError
        packed = base64.urlsafe_b64decode(text.removeprefix(PREFIX) + "==")
        url, secret, pin = zlib.decompress(packed).decode().split("\n")
    except (ValueError, zlib.error):
        raise BadInput(
            f'That is not a whole code. Paste it as it was printed, from "{PREFIX}" to its end.'
        ) from None
    return JoinCode(url, secret, pin or None)
