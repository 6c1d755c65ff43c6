"""Time expressions: "in 30m", "at 09:00", "every 10m" and cron. All of this is pure.

Intervals count real seconds, so clock changes do not bend them. Cron follows the wall clock of its
zone, as Debian's does: a fixed time that a change skips or repeats fires once.
"""

import contextlib
import io
import itertools
import math
import os
import re
import struct
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache

from hames.config import UsageError, duration
from hames.journal.state import Schedule

MOST_COUNTED = 1000
_SHORTEST, _LONGEST = 1, 10 * 366 * 86400
_FORMS = 'Write "in 30m", "at 09:00", "at 2030-01-31 09:00", "every 10m", or cron: "0 9 * * 1-5".'
_RULE = "TZ="  # before a POSIX rule, such as KST-9, that stands in for a zone's name
_NICKNAMES = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "midnight": "0 0 * * *",
    "weekly": "0 0 * * 0",
    "monthly": "0 0 1 * *",
    "yearly": "0 0 1 1 *",
    "annually": "0 0 1 1 *",
}


def normal(when: str, timezone: str, now: float) -> str:
    """The form that is stored: "at" an instant, "every" interval, or five cron fields."""
    text = " ".join(when[:200].lower().split())
    zone_info = zone(timezone)
    word, _, rest = text.partition(" ")
    if word == "in":
        moment = datetime.fromtimestamp(now + _seconds(rest), zone_info)
        return f"at {moment.isoformat(timespec='milliseconds')}"
    if word == "at":
        return f"at {_instant(rest, zone_info, now).isoformat(timespec='seconds')}"
    if word == "every" or re.fullmatch(r"(?>[\d.]+ ?[a-z]+ ?)+", text):
        return f"every {_interval(rest if word == 'every' else text)}"
    text = _NICKNAMES.get(text.removeprefix("@"), text.removeprefix("cron "))
    if len(text.split()) != 5:
        raise UsageError(f"{when[:80]!r} is not a time. {_FORMS}")
    if next(_cron(text, zone_info, now), None) is None:
        raise UsageError(f"The cron expression {text!r} names a day that never comes.")
    return text


def split_interval(text: str) -> tuple[str, str]:
    """The interval that a text begins with, and the rest. Each of its units is below the last."""
    rest = re.sub(r"(?i)^every\s+", "", text.strip())
    parts = []
    last_unit = math.inf
    while part := re.match(r"(?i)[\d.]+ ?([a-z]+)(?:\s+|$|(?=\d))", rest):
        try:
            unit = duration(f"1{part[1]}")
        except UsageError:
            break
        if unit >= last_unit:
            break
        parts.append(part[0].strip())
        rest = rest[part.end() :]
        last_unit = unit
    if not (parts and rest):
        raise UsageError("Give an interval and a prompt, as in /heartbeat 10m Check the build.")
    return " ".join(parts), rest


def next_tick(schedule: Schedule) -> float | None:
    """The first tick that has not been claimed, which may be in the past."""
    event = schedule.event
    after = max(schedule.claimed, schedule.event.time)
    word, _, rest = event.when.partition(" ")
    if word == "at":  # it stays due however late it was resumed
        return datetime.fromisoformat(rest).timestamp() if schedule.claimed == event.time else None
    if word == "every":
        return event.time + (_ticks_until(schedule, after) + 1) * duration(rest)
    return _next_cron(event.when, event.timezone, after)


@lru_cache(maxsize=4096)
def _next_cron(expression: str, timezone: str, after: float) -> float | None:
    """The next cron tick. It is cached, as a rare day takes milliseconds to find."""
    return next(_cron(expression, zone(timezone), after), None)


def ticks_due(schedule: Schedule, now: float) -> int:
    """Count the ticks that are due; for cron, up to MOST_COUNTED."""
    event = schedule.event
    first = next_tick(schedule)
    if first is None or first > now:
        return 0
    if event.when.startswith("at "):
        return 1
    if event.when.startswith("every "):
        return _ticks_until(schedule, now) - _ticks_until(
            schedule, max(schedule.claimed, event.time)
        )
    later = itertools.islice(_cron(event.when, zone(event.timezone), first), MOST_COUNTED - 1)
    return 1 + sum(1 for _ in itertools.takewhile(lambda tick: tick <= now, later))


def zone(name: str) -> tzinfo:
    """The zone of that name; without one, this machine's."""
    from zoneinfo import ZoneInfo, available_timezones

    if not name:
        with contextlib.suppress(OSError, ValueError), open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    if name.upper() in ("", "UTC"):
        return UTC
    with contextlib.suppress(KeyError, ValueError, OSError):
        if name.startswith(_RULE):
            return ZoneInfo.from_file(_zone_file(name.removeprefix(_RULE)))
        return ZoneInfo(name)
    typed = name.lower().replace(" ", "_")
    close = [each for each in available_timezones() if f"/{each}".lower().endswith(f"/{typed}")]
    remedy = f"Did you mean {max(close, key=len)}?" if close else "Name one like Europe/Berlin."
    raise UsageError(f"Unknown time zone {name[:80]!r}. {remedy}")


def local_zone(env: Mapping[str, str]) -> str:
    """The name of the user's zone, so that a schedule keeps it wherever its host runs."""
    name = env.get("TZ", "").removeprefix(":") or "/etc/localtime"
    name = os.path.realpath(name).rpartition("zoneinfo/")[2] if name[0] == "/" else name
    for candidate in (name, _RULE + name):
        with contextlib.suppress(UsageError):
            zone(candidate)
            return candidate
    return ""


def _zone_file(rule: str) -> io.BytesIO:
    """A TZif file with no transitions, so that the rule at its end holds for all time."""
    block = struct.pack(">5s15x6l6x4s", b"TZif2", 0, 0, 0, 0, 1, 4, b"UTC")
    return io.BytesIO(block * 2 + f"\n{rule}\n".encode())


def _ticks_until(schedule: Schedule, until: float) -> int:
    """Count an interval's ticks so far, with the same sum that gives a tick's time."""
    start = schedule.event.time
    step = duration(schedule.event.when.partition(" ")[2])
    guess = math.floor((until - start) / step)
    return next(n for n in (guess + 1, guess, guess - 1) if start + n * step <= until)


def _interval(text: str) -> str:
    with contextlib.suppress(UsageError):
        if text.isalpha() and duration(f"1 {text}"):  # "every hour"
            return f"1 {text}"
    _seconds(text)
    return text


def _seconds(text: str) -> float:
    if re.fullmatch(r"[\d.]+", text):
        raise UsageError(f"{text} has no unit. Write it like {text}s, {text}m or {text}h.")
    try:
        seconds = duration(text)
    except UsageError:
        raise UsageError(f"{text!r} is not a duration. {_FORMS}") from None
    if not _SHORTEST <= seconds <= _LONGEST:
        raise UsageError(f"{text!r} is out of range: a wait is from 1 second to 10 years.")
    return seconds


def _instant(text: str, zone_info: tzinfo, now: float) -> datetime:
    try:
        if clock := _clock(text):
            moment = datetime.combine(
                datetime.fromtimestamp(now, zone_info).date(), clock, zone_info
            )
            moment += timedelta(days=moment.timestamp() <= now)
        else:
            moment = datetime.fromisoformat(text.upper())
        instant = moment.replace(tzinfo=moment.tzinfo or zone_info).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time. {_FORMS}") from None
    if not now < instant <= now + _LONGEST:
        raise UsageError(f"{text} is in the past, or over 10 years away.")
    return datetime.fromtimestamp(instant, zone_info)


def _clock(text: str) -> time | None:
    if found := re.fullmatch(r"(\d\d?):(\d\d)", text):
        return time(int(found[1]), int(found[2]))
    if found := re.fullmatch(r"(0?[1-9]|1[0-2])(?::(\d\d))? ?([ap])m", text):
        return time(int(found[1]) % 12 + 12 * (found[3] == "p"), int(found[2] or 0))
    return None


def _cron(expression: str, zone_info: tzinfo, after: float) -> Iterator[float]:
    from cronsim import CronSim, CronSimError

    try:
        ticks = CronSim(expression, datetime.fromtimestamp(after, zone_info))
    except CronSimError as error:
        raise UsageError(f"{expression!r} is not a time ({error}). {_FORMS}") from None
    # Within a repeated hour, the library can offer that hour's first pass again.
    return (tick for moment in ticks if (tick := moment.timestamp()) > after)
