import logging
import sys

import pytest

from clustermgr.core.errors import BadInput
from clustermgr.core.join import JoinCode
from clustermgr.launcher import environment
from clustermgr.launcher.logs import PlainFormatter

READERS = {
    "CLUSTERMGR_FLAG": environment.flag,
    "CLUSTERMGR_NUMBER": lambda name: environment.number(name, 5, least=1),
    "CLUSTERMGR_SIZE": lambda name: environment.size(name, "1G"),
    "CLUSTERMGR_SERVER_URL": lambda name: environment.server_url(),
    "DATABASE_URL": lambda name: environment.database(lambda: "postgres:///private")["NAME"],
}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("CLUSTERMGR_FLAG", " Yes\r", True),
        ("CLUSTERMGR_FLAG", "", False),
        ("CLUSTERMGR_NUMBER", "", 5),
        ("CLUSTERMGR_NUMBER", "2.5", 2.5),
        ("CLUSTERMGR_SIZE", "0", 0),
        ("CLUSTERMGR_SIZE", "2G", 2048),
        ("CLUSTERMGR_SERVER_URL", "https://head:8088/", "https://head:8088"),
        ("DATABASE_URL", "", "private"),
        ("DATABASE_URL", "postgresql://me:p%40ss@db/jobs?sslmode=require", "jobs"),
    ],
)
def test_a_setting_is_read_as_people_write_it(monkeypatch, name, text, value):
    monkeypatch.setenv(name, text)
    assert READERS[name](name) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("CLUSTERMGR_FLAG", "maybe"),
        *(("CLUSTERMGR_NUMBER", text) for text in ("ten", "0", "nan", "inf")),
        ("CLUSTERMGR_SIZE", "50"),
        *(("CLUSTERMGR_SERVER_URL", url) for url in ("head", "http://head:x", "http://head/a")),
        *(("DATABASE_URL", url) for url in ("mysql://me:hunter2@db/x", "postgres://[hunter2")),
    ],
)
def test_a_bad_setting_is_named_and_a_password_is_not(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(BadInput, match=name) as error:
        READERS[name](name)
    assert "hunter2" not in str(error.value)


def logged(message, exc_info=None):
    record = logging.LogRecord("part", logging.ERROR, "", 0, "%s", (message,), exc_info)
    return PlainFormatter().format(record).partition(" ")[2]


def test_users_text_cannot_forge_a_line_of_the_log():
    assert logged("job\r\n2030 INFO \x1b[2Jforged") == "ERROR part: job 2030 INFO  [2Jforged"


def test_the_log_holds_no_token_code_or_password():
    token = "cm_" + "a-B_" * 8
    code = JoinCode("https://head:8088", token).encode()
    try:
        raise ValueError(f"{code} postgres://me:hunter2@db/jobs")
    except ValueError:
        first, *traceback = logged(f"GET /login/{token}/", sys.exc_info()).splitlines()
    assert first == "ERROR part: GET /login/cm_***/"
    assert traceback[-1] == "    ValueError: cm_*** postgres://me:***@db/jobs"
