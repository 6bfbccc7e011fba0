"""Inputs named by URL. The starter fetches them, so with the job's rights and within its limits."""

import encodings.idna  # noqa: F401  (sockets load it on first use, which is too late here)
import http.client
import os
import shutil
import time
import urllib.error
import urllib.request
from urllib.parse import urlsplit

from clustermgr.agent.keeper.streams import CannotStart
from clustermgr.agent.keeper.wire import Program
from clustermgr.core.states import Ending

SILENCE_SECONDS = 60
RETRY_SECONDS = (0.2, 2.0)


def download_all(program: Program) -> None:
    opener = urllib.request.OpenerDirector()
    for handler in (  # HTTP(S) only, after a redirect too
        urllib.request.ProxyHandler,
        urllib.request.HTTPHandler,
        urllib.request.HTTPSHandler,
        urllib.request.HTTPRedirectHandler,
        urllib.request.HTTPDefaultErrorHandler,
        urllib.request.HTTPErrorProcessor,
        urllib.request.UnknownHandler,
    ):
        opener.add_handler(handler())
    for name, url in program.downloads.items():
        _download(opener, url, name)
        os.utime(name, (program.staged_at, program.staged_at))


def _download(opener: urllib.request.OpenerDirector, url: str, name: str) -> None:
    for pause in (*RETRY_SECONDS, None):
        try:
            with opener.open(url, timeout=SILENCE_SECONDS) as response, open(name, "wb") as file:
                shutil.copyfileobj(response, file)
                if getattr(response, "length", 0):
                    raise ConnectionError("the download was cut short")
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            if pause is None or not _may_pass(error):
                # Not the whole URL: its query may be a secret, and others can read this message.
                source = urlsplit(url).hostname
                raise CannotStart(
                    f'cannot download the input "{name}" from {source}: {error}.',
                    Ending.TRANSFER_FAILED,
                ) from None
            time.sleep(pause)


def _may_pass(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= 500
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    return isinstance(cause, OSError | http.client.IncompleteRead)
