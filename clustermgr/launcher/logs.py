"""The log of every part: plain text on stderr, a line for each event, and no secrets."""

import logging
import re
import textwrap

_TOKEN = re.compile(r"cm1?_[\w-]{30,}")
_PASSWORD_IN_URL = re.compile(r"(://[^\s:/@]*:)[^\s@]+@")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


class PlainFormatter(logging.Formatter):
    """Only the traceback of a bug takes more lines, and those are indented."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%dT%H:%M:%S%z")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return _CONTROL.sub(" ", super().formatMessage(record)).rstrip()

    def format(self, record: logging.LogRecord) -> str:
        line, newline, traceback = super().format(record).partition("\n")
        text = line + newline + textwrap.indent(traceback, "    ")
        return _PASSWORD_IN_URL.sub(r"\1***@", _TOKEN.sub("cm_***", text))


LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": PlainFormatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "INFO"},
    "loggers": {
        "django": {"handlers": []},
        "django.server": {"handlers": [], "propagate": True},
        # A refused request is its caller's news, and anyone could fill the log with them.
        "django.request": {"level": "ERROR"},
        # Theirs name the URLs that notifications go to, which are secrets.
        "apprise": {"handlers": [], "propagate": False},
        "urllib3": {"level": "ERROR"},
        "uvicorn": {"level": "ERROR"},
    },
}
