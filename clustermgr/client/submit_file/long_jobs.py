"""When a job may begin, how it is stopped and carries on, and who is told."""

from datetime import UTC, datetime
from typing import Any

from clustermgr.client.submit_file import outputs, quoting, values
from clustermgr.client.submit_file.columns import Each, across
from clustermgr.client.submit_file.context import quoted
from clustermgr.client.submit_file.settings import Settings
from clustermgr.core.counts import parse_uses
from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import parse
from clustermgr.core.signals import parse_signal
from clustermgr.core.specs import MAX_SECONDS, OutputMode
from clustermgr.core.times import local_zone, next_cron_time

_SIGNALS = {
    "kill_sig": "stop_signal",
    "remove_kill_sig": "remove_signal",
    "hold_kill_sig": "hold_signal",
}
_NOTIFY = values.one_of(
    {"NEVER": (), "COMPLETE": ("end",), "ERROR": ("fail",), "ALWAYS": ("start", "fail", "end")}
    | {"START": ("start",)}
)
_CRON_KEYS = ("cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week")
_LAST_TIME = 32_503_680_000


def read(settings: Settings) -> dict[str, Any]:
    """The fields of the spec."""
    signals = {
        field: settings.read(key, lambda text: parse_signal(values.unquoted(text)))
        for key, field in _SIGNALS.items()
    }
    uses = settings.read("concurrency_limits", _limits, {})
    return {**signals, **_read_checkpoint(settings), **_read_beginning(settings), "uses": uses}


def _limits(text: str) -> dict[str, int]:
    return parse_uses(values.unquoted(text))


def _read_checkpoint(settings: Settings) -> dict[str, Any]:
    code = settings.read("checkpoint_exit_code", values.integer(0, 255))
    erases = settings.read("erase_output_and_error_on_restart", values.boolean, True)
    paths = []
    if "checkpoint_exit_code" in settings:  # as in HTCondor, the list does nothing without it
        key = "transfer_checkpoint_files"
        paths = settings.read(key, outputs.listed, [], special=quoting.IN_OUTPUT_LIST)

    def mode(code: int | None, erases: bool) -> OutputMode:
        return OutputMode.REPLACE if erases and code is None else OutputMode.CONTINUE

    return {
        "checkpoint_exit_code": code,
        "checkpoint": paths,
        "output_mode": across(mode, code, erases),
    }


def _read_cron(settings: Settings) -> int | None:
    """Its next time; or nothing, if `on_exit_remove = false` makes a schedule of it."""
    if not (key := next(filter(settings.__contains__, _CRON_KEYS), None)):
        return None
    fields = [settings.read(each, values.unquoted, "*") for each in _CRON_KEYS]
    with settings.about(key):
        if Each in map(type, fields):
            raise BadInput("the times cannot differ from job to job.")
        cron = " ".join("".join(field.split()) for field in fields)
        context = settings.context
        first = next_cron_time(cron, local_zone(), datetime.fromtimestamp(context.now, UTC))
    if settings.text("on_exit_remove").lower() == "false":
        settings.leave_out("on_exit_remove")
        if context.schedules is not None:
            context.schedules[context.cluster_number] = cron
            return None
        settings.warn(key, "it runs only once here. `clustermgr submit` makes a schedule of it.")
    elif "on_exit_remove" in settings:
        settings.warn(key, "only the first run waits for its time, unless on_exit_remove = false.")
    return int(first.timestamp())


def _read_beginning(settings: Settings) -> dict[str, Any]:
    def moment(text: str) -> int:
        now = int(settings.context.now)
        value = parse(text).evaluate({"QDate": now}, now=now)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise BadInput(
                f"{quoted(text)} is not a time in seconds since 1970, as time() + 60 is."
            )
        if not 0 <= value <= _LAST_TIME:
            raise BadInput(f"{value:,} is not a time in seconds since 1970.")
        return int(value)

    if not (begin_at := _read_cron(settings) or settings.read("deferral_time", moment)):
        return {}
    window = settings.read("deferral_window", values.integer(0, MAX_SECONDS))
    return {"begin_at": begin_at, "begin_window_seconds": window}


def read_notification(settings: Settings) -> dict[str, Any]:
    """The fields of the job cluster as a whole."""
    fields = {
        "notification": settings.read("notification", _NOTIFY),
        "notify_user": settings.read("notify_user", values.unquoted),
    }
    for key, value in fields.items():
        if type(value) is Each:
            fields[key] = value[0]
            if value.count(value[0]) < len(value):
                settings.warn(key, f"a job cluster has one {key}, so its first job's counts.")
    named = {"notify": fields["notification"], "notify_user": fields["notify_user"]}
    return {name: value for name, value in named.items() if value is not None}
