"""What a reader has made of a file so far, and the spellings of values that both formats share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from clustermgr.core.errors import BadInput
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.models.settings import SchedulerSettings
from scheduler.queues.checks import check_count, check_name
from scheduler.queues.notation import format_number

T = TypeVar("T")

OWN_PREFIX = "clustermgr"
NO_MASTER = "jobs here have no application master"
_PLAIN_NAME = re.compile(r"[\w.@+-]+")
_NUMBER = re.compile(
    r"[+-]?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(e[+-]?[0-9]{1,2})?[fd]?", re.I
)


@dataclass
class Draft:
    settings: SchedulerSettings
    queues: dict[str, Queue] = field(default_factory=lambda: {ROOT: Queue(path=ROOT)})
    own_keys: dict[str, str] = field(default_factory=dict)  # what YARN has no word for
    not_honoured: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, parent: Queue, name: str) -> Queue:
        check_name(name, parent.path)
        check_count(len(self.queues) + 1)
        path = f"{parent.path}.{name}"
        if path in self.queues:
            raise BadInput(f"Queue {path} is listed twice.")
        self.queues[path] = Queue(path=path)
        return self.queues[path]


class Key(NamedTuple):
    """How a format states one field of a queue."""

    name: str
    field: str
    read: Callable[[str], Any]
    write: Callable[[Any], str] = str
    default: Any = None  # YARN's, which is not always that of a new queue here


@contextmanager
def reading(where: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{where}: {error}") from None


def number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise BadInput(f'"{text}" is not a number such as 2 or 0.5.')
    return float(text.rstrip("fdFD"))


def integer(text: str) -> int:
    # 1.000 is a thousand in half the world, so only a single zero may follow a point.
    if not re.fullmatch(r"[+-]?[0-9]{1,20}(\.0)?", text):
        raise BadInput(f'"{text}" is not a whole number.')
    return int(text.removesuffix(".0"))


def limit(text: str) -> int | None:
    """Hadoop says "no limit" with a negative number, or with the largest that Java has."""
    value = integer(text)
    return value if 0 <= value < 2**31 - 1 else None


def flag(text: str) -> bool:
    return choice({"true": True, "false": False})(text)


def choice(meanings: dict[str, T]) -> Callable[[str], T]:
    """Read one of some words, in any letter case. Of a Java class, only the last name counts."""
    lowered = {word.lower(): meaning for word, meaning in meanings.items()}

    def read(text: str) -> T:
        word = text.rpartition(".")[2].lower()
        if word not in lowered:
            raise BadInput(f'"{text}" is not one of {", ".join(meanings)}.')
        return lowered[word]

    return read


def names(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name]


def write_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return format_number(value) if isinstance(value, float) else str(value)


def acl_fields(right: str, text: str) -> dict[str, list[str]]:
    """Users, one blank, then groups. So a blank at the start matters, but not indentation."""
    is_indented = "\n" in text.removesuffix(text.lstrip())
    text = re.sub(r"\s+", " ", text.lstrip() if is_indented else text)
    users, _, groups = re.sub(" ?, ?", ",", text).partition(" ")
    user_names, group_names = names(users), names(groups)
    if EVERY in (*user_names, *group_names):
        user_names, group_names = [EVERY], []
    if wrong := next((name for name in group_names if " " in name), None):
        raise BadInput(f'"{wrong}" is not a group. An ACL is users, one blank, then groups.')
    return {f"{right}_users": user_names, f"{right}_groups": group_names}


def write_acl(queue: Queue, right: str) -> str | None:
    """None where YARN's default says the same."""
    users, groups = getattr(queue, f"{right}_users"), getattr(queue, f"{right}_groups")
    if EVERY in (*users, *groups):
        return EVERY
    # A group's name may hold a blank or a comma, which only our own keys can carry.
    halves = [",".join(filter(_PLAIN_NAME.fullmatch, half)) for half in (users, groups)]
    return " ".join(halves) if users or groups or queue.path == ROOT else None
