"""Amounts as text, in the capacity scheduler's notation: 30%, 2w, [memory=4Gi,vcores=50%]."""

import re
from functools import lru_cache

from clustermgr.core.errors import BadInput
from clustermgr.core.resources import Resources
from clustermgr.core.units import parse_size
from scheduler.policies.amounts import Amount, Part, Unit

_PART = re.compile(r"([0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*([%w]?)", re.IGNORECASE)
_RESOURCES = {
    **dict.fromkeys(("memory", "memory-mb"), "memory_mib"),
    **dict.fromkeys(("vcores", "cpu", "cpus"), "cpus"),
    **dict.fromkeys(("yarn.io/gpu", "gpu", "gpus"), "gpus"),
}
YARN_NAMES = {"memory_mib": "memory", "cpus": "vcores", "gpus": "yarn.io/gpu"}


@lru_cache(maxsize=4096)
def parse_amount(text: str) -> Amount:
    """A bare number is a percentage, and no text at all leaves out every resource."""
    text = text.strip()
    if not text:
        return Amount()
    if "=" in text:
        return _parse_vector(text.removeprefix("[").removesuffix("]"))
    if match := _PART.fullmatch(text):
        return (Amount.weight if match[2].lower() == "w" else Amount.percent)(float(match[1]))
    raise BadInput(
        f'"{text}" is not an amount. Give a percentage (30%), a weight (2w) '
        "or resources ([memory=64Gi,vcores=16,gpus=2])."
    )


def _parse_vector(text: str) -> Amount:
    parts = {}
    for entry in filter(str.strip, text.split(",")):
        name, _, value = map(str.strip, entry.partition("="))
        resource = _RESOURCES.get(name.lower())
        if resource is None:
            raise BadInput(f'"{name}" is not a resource. There are memory, vcores and gpus.')
        if match := _PART.fullmatch(value):
            parts[resource] = Part(float(match[1]), Unit(match[2].lower()))
        elif resource == "memory_mib":
            parts[resource] = Part(parse_size(value.removesuffix("i")))
        else:
            raise BadInput(f'"{value}" is not an amount of {name}. Give 4, 50% or 2w.')
    return Amount(**parts)


def format_amount(amount: Amount) -> str:
    first = amount.cpus
    if first and first.unit is not Unit.ABSOLUTE and len(set(amount.parts)) == 1:
        return format_part(first)
    entries = [
        f"{name}={format_part(part)}"
        for resource, name in YARN_NAMES.items()
        if (part := getattr(amount, resource))
    ]
    return f"[{','.join(entries)}]" if entries else ""


def format_part(part: Part) -> str:
    return f"{format_number(part.value)}{part.unit}"


def format_number(value: float) -> str:
    return f"{value:.8f}".rstrip("0").rstrip(".")


def units_of(amount: Amount) -> set[Unit]:
    return {part.unit for part in amount.parts if part}


def absolute(amount: Amount, otherwise: int = 0) -> Resources:
    """The absolute figures of an amount, with `otherwise` for each resource that has none."""
    return Resources(
        *(
            int(part.value) if part and part.unit is Unit.ABSOLUTE else otherwise
            for part in amount.parts
        )
    )
