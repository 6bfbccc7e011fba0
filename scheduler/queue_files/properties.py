"""Hadoop's <configuration> of named properties, remembering which of them were read."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, SubElement

from clustermgr.core.errors import BadInput
from scheduler.queue_files.draft import Draft, reading

T = TypeVar("T")

PREFIX = "yarn.scheduler.capacity."
MAX_SUBSTITUTIONS = 20
MAX_SUBSTITUTED_CHARACTERS = 4 * 2**20
_REFERENCE = re.compile(r"\$\{([^${}\s]+)\}")


class Properties:
    """Keys are given without the prefix that all of the scheduler's share."""

    def __init__(self, root: Element, draft: Draft) -> None:
        self._values: dict[str, str] = {}
        for element in root:
            name, value = element.findtext("name", "").strip(), element.findtext("value", "")
            if element.tag != "property" or not name:
                draft.not_honoured.append(f"<{element.tag}>: it is not a property with a name")
                continue
            key = name.removeprefix(PREFIX)
            if self._values.get(key, value).strip() != value.strip():
                draft.warnings.append(f'{key} is given twice. The last, "{value.strip()}", counts.')
            self._values[key] = value
        self._sorted = sorted(self._values)
        self._read: set[str] = set()
        self._substituted = 0

    def literal(self, key: str) -> str:
        self._read.add(key)
        return self._values[key]

    def untrimmed(self, key: str) -> str | None:
        if key not in self._values:
            return None
        text = self.literal(key)
        for _ in range(MAX_SUBSTITUTIONS):
            if not _REFERENCE.search(text):
                return text
            with reading(key):
                text = _REFERENCE.sub(self._substitute, text)
        raise BadInput(f"{key}: its ${{...}} references go round in a circle.")

    def get(self, key: str, read: Callable[[str], T], default: Any = None) -> T:
        """An empty value is no value, as in Hadoop."""
        text = (self.untrimmed(key) or "").strip()
        with reading(key):
            return read(text) if text else default

    def between(self, start: str, end: str = "") -> list[str]:
        """What stands in the middle of each key that has this start and end."""
        keys = self._sorted
        following = (keys[at] for at in range(bisect_left(keys, start), len(keys)))
        rests = (key[len(start) :] for key in takewhile(lambda k: k.startswith(start), following))
        return [rest.removesuffix(end) for rest in rests if rest.endswith(end)]

    def unread(self) -> list[str]:
        return [key for key in self._values if key not in self._read]

    def _substitute(self, reference: re.Match[str]) -> str:
        key = reference[1].removeprefix(PREFIX)
        if key not in self._values:
            raise BadInput(f"{reference[0]} is not defined in this file.")
        self._substituted += len(self._values[key])
        if self._substituted > MAX_SUBSTITUTED_CHARACTERS:
            raise BadInput("The file's ${...} references expand to more than 4 MiB.")
        return self.literal(key)


def as_element(properties: Iterable[tuple[str, str]]) -> Element:
    root = Element("configuration")
    for name, value in properties:
        element = SubElement(root, "property")
        SubElement(element, "name").text = name
        SubElement(element, "value").text = value
    return root
