"""How times, statuses, commands and results are put into words."""

import re
import shlex
from collections.abc import Callable
from datetime import UTC, datetime

from clustermgr.cli.output import Styled, printable
from clustermgr.client.connection import Row
from clustermgr.core.endings import result_in_words
from clustermgr.core.states import Status
from clustermgr.core.units import format_duration

STATUS_STYLES = {
    Status.COMPLETED: "green",
    Status.FAILED: "red",
    Status.REMOVED: "magenta",
    Status.RUNNING: "cyan",
    Status.IDLE: None,
    Status.HELD: "yellow",
}
_PROGRAM_PLACEHOLDER = re.compile(r"\{@([\w.]*)\}")


def styled_status(status: str) -> Styled:
    return Styled(status, STATUS_STYLES[Status(status)])


def seconds_since(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


def relative(moment: str | None) -> str | None:
    """As in "5m ago" or "in 2h"."""
    if moment is None:
        return None
    seconds = round(seconds_since(moment))
    if abs(seconds) < 2:
        return "just now"
    if seconds > 0:
        return f"{format_duration(seconds).split()[0]} ago"
    # To the minute, or a day that began a moment ago would read "in 23h 59m".
    return f"in {format_duration(-seconds if seconds > -600 else round(-seconds / 60) * 60)}"


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def dated(moment: str | None) -> str | None:
    return moment and f"{local_time(moment)} ({relative(moment)})"


def short_queue(path: str) -> str:
    return path.removeprefix("root.")


def queues_of(cluster: Row) -> str:
    return ", ".join(map(short_queue, cluster.get("queues") or [cluster["queue"]]))


def booked(node: Row, resource: str, format: Callable[[int], str] = str) -> str:
    taken, whole = node[f"booked_{resource}"], node[resource]
    return f"{format(taken)}{', above its' if taken > whole else ' of'} {format(whole)}"


def command_line(words: list[str], *, unfilled: bool = False) -> str:
    """As it could be typed. Placeholders that programs wrote are shown as people write them."""
    if unfilled:
        words = [_PROGRAM_PLACEHOLDER.sub(_as_typed, word) for word in words]
    return " ".join(
        word if re.fullmatch(r"[\w@%+=:,./{}-]+", word) else shlex.quote(word) for word in words
    )


def shell_line(words: list[str], stdin: str | None, stdout: str | None, stderr: str | None) -> str:
    streams = ((" <", stdin), (" >", stdout), (" 2>", stderr))
    redirections = (f"{sign} {shlex.quote(path)}" for sign, path in streams if path)
    return shlex.join(words) + "".join(redirections)


def _as_typed(match: re.Match[str]) -> str:
    return f"{{{match[1]}}}" if match[1] else "{"


def sweep_values(values: dict[str, str] | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (values or {}).items())


def heading(job: Row) -> str:
    title = f"{job['id']} {sweep_values(job['values'])}".rstrip()
    return f"==> {title} <=="


def run_time(job: Row) -> str | None:
    is_old_server = "notes" not in job  # which does not time a job until it has ended
    if is_old_server and job["status"] == Status.RUNNING and job["started_at"]:
        return format_duration(max(round(seconds_since(job["started_at"])), 0))
    if job["run_seconds"] is None:
        return None
    is_running = job["status"] == Status.RUNNING
    return format_duration(round(job["run_seconds"]) if is_running else job["run_seconds"])


def result(ended: Row) -> str | None:
    """How a job, or the attempt that an event tells of, ended: in a word or two."""
    return result_in_words(ended.get("ending"), ended.get("exit_code"), ended.get("signal"))


def reason(why: Row) -> str:
    expected = why["expected_start"] and f" Expected to start {relative(why['expected_start'])}."
    return printable(why["text"]) + (expected or "")


def note(note: Row) -> str:
    """One of a job cluster's notes, with the jobs that it is about."""
    return f"{id_list(note)}: {note['text']}" if note["ids"] else note["text"]


def id_list(failure: Row, most: int = 6) -> str:
    """The first few of a failure's id ranges, as commands take them."""
    has_more = failure["more_ids"] or len(failure["ids"]) > most
    return ",".join(failure["ids"][:most]) + (" and more" if has_more else "")
