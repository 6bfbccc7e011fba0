"""Times to come, as people state them: for `--begin`, `--until` and `--cron`."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_duration

_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")
CRON_FIELDS = 5
MAX_CRON_LENGTH = 255


def parse_begin(text: str, now: float | None = None, what: str = "time to begin") -> int:
    """The epoch seconds of +2h, of the next 22:00, or of a date, in this machine's zone."""
    text, now = text.strip(), time.time() if now is None else now
    if text.startswith("+"):
        return round(now + parse_duration(text[1:]))
    if clock := _CLOCK.fullmatch(text):
        hour, minute, second = (int(part or 0) for part in clock.groups())
        # Naive, so that the system applies the offset of that day and not of this one.
        today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second)
        times = (int((today + timedelta(days=days)).timestamp()) for days in (0, 1))
        return next(at for at in times if at > now)
    try:
        at = int(datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f'"{text}" is not a {what}. Give one such as 22:00, 2030-03-01, '
            '"2030-03-01 22:00" or +2h.'
        ) from None
    if at <= now:
        raise BadInput(f"{text} has passed.")
    return at


def parse_until(text: str) -> str:
    """As `parse_begin`, but a day lasts until its end, and the result is in ISO 8601."""
    is_a_day = re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", text.strip())
    at = parse_begin(f"{text.strip()} 23:59:59" if is_a_day else text, what="time")
    try:
        return datetime.fromtimestamp(at, UTC).isoformat()
    except (ValueError, OverflowError):
        raise BadInput(f"{text} is too far away.") from None


def local_zone() -> str:
    """Its name, which unlike an offset stays right when the clocks change."""
    import tzlocal  # late: only a schedule needs it

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (ZoneInfoNotFoundError, ValueError, LookupError) as error:
        raise BadInput(f"Set TZ to a zone such as Europe/Paris: {error}") from None


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f'"{name}" is not a time zone such as Europe/Paris.'
        raise BadInput(message, field="time_zone") from None


def next_cron_time(cron: str, zone: str, after: datetime) -> datetime:
    """As in Debian's cron, a fixed time fires once on a day that skips or repeats it."""
    from cronsim import CronSim, CronSimError  # late, likewise

    example = 'Give minute, hour, day, month and weekday, such as "0 3 * * *".'
    if len(cron.split()) != CRON_FIELDS or len(cron) > MAX_CRON_LENGTH:
        raise BadInput(f'"{cron[:50]}" is not a schedule. {example}', field="cron")
    try:
        times = (at.astimezone(UTC) for at in CronSim(cron, after.astimezone(zone_named(zone))))
        # From within the repeated hour, its first answer may be that hour's earlier turn.
        return next(at for at in times if at > after)
    except CronSimError as error:
        raise BadInput(f'"{cron}" is not a schedule: {error}. {example}', field="cron") from None
    except StopIteration:
        raise BadInput(f'The schedule "{cron}" never comes.', field="cron") from None
