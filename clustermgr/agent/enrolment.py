"""Who this agent is to the server, kept in its state folder."""

import logging
import secrets
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from clustermgr.agent.link import Link
from clustermgr.core.errors import BadInput, Unreachable
from clustermgr.core.http import WrongCertificate
from clustermgr.core.join import JoinCode
from clustermgr.core.messages import JoinRequest
from clustermgr.core.private_files import write_private

FILE_NAME = "node.json"
JOIN_PATIENCE_SECONDS = 15

logger = logging.getLogger(__name__)


class _Stored(Struct):
    instance: str
    name: str = ""
    url: str = ""
    pin: str | None = None
    token: str = ""


def _load(path: Path) -> _Stored:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Stored)
    except FileNotFoundError:
        return _Stored(instance=secrets.token_hex(16))
    except msgspec.DecodeError:
        raise BadInput(f"{path} is damaged. Delete it, and join again.") from None


def joined_server(folder: Path) -> tuple[str, str | None] | None:
    """The address and pin of the server that this machine has joined, if any."""
    stored = _load(folder / FILE_NAME)
    return (stored.url, stored.pin) if stored.token else None


class Enrolment:
    """A stored token wins over the code for as long as the server takes it."""

    def __init__(
        self, folder: Path, code: JoinCode | None, name: str | None, usual_name: str
    ) -> None:
        self._path, self._code = folder / FILE_NAME, code
        self._stored = _load(self._path)
        self._wanted_name = name or self._stored.name or usual_name
        if not code and not self._stored.token:
            raise BadInput(
                "This machine has not joined a cluster. Run `clustermgr nodes add` as an "
                "administrator, and then run the line that it prints here."
            )
        if not code and self._wanted_name != self._stored.name:
            raise BadInput(
                f'This machine joined as "{self._stored.name}". '
                "To join under another name, give --join with a new code."
            )

    @property
    def instance(self) -> str:
        return self._stored.instance

    @property
    def name(self) -> str:
        return self._stored.name

    @property
    def can_join(self) -> bool:
        return self._code is not None

    def link(self) -> Link:
        """With the token that we have, which may turn out to be stale, or else a new one."""
        if not self._stored.token or self._wanted_name != self._stored.name:
            return self.join()
        server = self._code or self._stored  # its port or certificate may have changed
        return Link(server.url, server.pin, self._stored.token)

    def confirm(self) -> None:
        """The server has taken our token, so remember where it is now."""
        code, stored = self._code, self._stored
        self._code = None  # if an administrator removes the node later, that must stick
        if code and (code.url, code.pin) != (stored.url, stored.pin):
            stored.url, stored.pin = code.url, code.pin
            self._save()

    def join(self) -> Link:
        code, self._code = self._code, None  # if the new token fails too, another would not help
        assert code
        self._save()  # first, so that a join whose answer is lost can be repeated as the same node
        request = JoinRequest(name=self._wanted_name, instance=self.instance)
        link, deadline = (
            Link(code.url, code.pin, code.secret),
            time.monotonic() + JOIN_PATIENCE_SECONDS,
        )
        while True:
            try:
                reply = link.join(request)
                break
            except Unreachable as error:
                if isinstance(error, WrongCertificate) or time.monotonic() > deadline:
                    raise
                time.sleep(0.25)
            finally:
                link.close()
        self._stored = _Stored(self.instance, reply.name, code.url, code.pin, reply.token)
        self._save()
        logger.info("Joined %s as %s.", code.url, reply.name)
        return Link(code.url, code.pin, reply.token)

    def _save(self) -> None:
        write_private(self._path, msgspec.json.encode(self._stored))
