"""The server's side of `core.login_socket`."""

import fcntl
import logging
import os
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
from django import db
from django.conf import settings

from clustermgr.control import unix_login
from clustermgr.core.errors import ClusterError, Refused
from clustermgr.core.login_socket import SETTING, Answer
from clustermgr.launcher.postgres import LONGEST_SOCKET_PATH

logger = logging.getLogger("server")

_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid


def start(path: Path) -> None:
    """Of several servers on a machine one listens, and another takes over when it ends."""
    lock = _claim_folder(path)
    threading.Thread(target=_listen, args=(path, lock), name="logins", daemon=True).start()


def _claim_folder(path: Path) -> int:
    advice = f"Set {SETTING} to a short path in a folder of yours that everyone may enter."
    if len(os.fsencode(path)) > LONGEST_SOCKET_PATH:
        raise Refused(f"{path} is too long for a socket. {advice}")
    if os.path.lexists(path) and not path.is_socket():
        raise Refused(f"{path} exists, and is not a socket. {advice}")
    try:
        if not path.parent.exists():
            path.parent.mkdir()
            path.parent.chmod(0o755)  # whatever the umask
        folder = path.parent.stat()
        # Whoever could put a socket there would be sent people's jobs.
        if folder.st_mode & 0o022 or folder.st_uid not in (0, os.geteuid()):
            raise Refused(f"Other accounts can write in {path.parent}. {advice}")
        return os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Refused(f"Cannot make {path}: {error.strerror}. {advice}") from error


def _listen(path: Path, lock: int) -> None:
    fcntl.flock(lock, fcntl.LOCK_EX)
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(0o666)
        listener.listen()
        logger.info("Unix accounts can log in at %s.", path)
        while True:
            # The answer is smaller than the socket's buffer, so no caller can hold this up.
            with suppress(OSError), listener.accept()[0] as caller:
                peer = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                caller.sendall(msgspec.json.encode(_answer(_CREDENTIALS.unpack(peer)[1])))


def _answer(uid: int) -> Answer:
    try:
        token, link = unix_login.admit(uid)
        return Answer(settings.SERVER_URL, token, settings.CERTIFICATE_PIN, link)
    except ClusterError as error:
        return Answer(refusal=str(error))
    except Exception:
        logger.exception("Uid %d could not be logged in", uid)
        return Answer(refusal="The server could not log you in. Its log says why.")
    finally:
        db.connection.close()
