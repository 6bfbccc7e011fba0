"""The socket on the head at which a Unix account is given a token. The caller says nothing."""

import os
import socket
from pathlib import Path

import msgspec

from clustermgr.core.errors import Refused, Unreachable

SETTING = "CLUSTERMGR_UNIX_LOGIN"
USUAL_PATH = Path("/run/clustermgr/login.sock")
ANSWER_SECONDS = 60


class Answer(msgspec.Struct, omit_defaults=True):
    url: str = ""
    token: str = ""
    pin: str | None = None
    link: str = ""  # logs a browser in, for a user who has no other way to the pages
    refusal: str = ""


def ask(path: str | None = None) -> Answer:
    if not path:
        chosen = os.environ.get(SETTING, "")
        path = chosen if chosen.startswith("/") else str(USUAL_PATH)
    try:
        if not hasattr(socket, "AF_UNIX"):
            raise FileNotFoundError
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(ANSWER_SECONDS)
            link.connect(path)
            with link.makefile("rb") as stream:
                answer = msgspec.json.decode(stream.read(2**16), type=Answer)
    except (OSError, msgspec.DecodeError):
        raise Unreachable(
            f"No server answers at {path}. Give the code from your invitation, or the server's "
            f"address. Unix accounts can log in only on a head that has {SETTING} set."
        ) from None
    if answer.refusal:
        raise Refused(answer.refusal)
    return answer
