"""`run`'s options as Python's keyword arguments: --gpu-memory 40G is gpu_memory="40G"."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from typing import Any

from clustermgr.client.running import terms
from clustermgr.client.running.sweeps import Axis, check_name, check_size, one_per_job
from clustermgr.core.counts import parse_uses
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange, parse_job_ranges
from clustermgr.core.times import parse_begin
from clustermgr.core.units import parse_duration, parse_size

Options = dict[str, Any]  # as `describe` takes them


def text(value: object) -> str:
    if value is None or isinstance(value, bytes | Mapping | list | tuple | set):
        raise BadInput(f"give text, a number or a path, not {value!r}.")
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _several(value: object) -> list[object]:
    """A job cluster is a sequence too, but stands for itself."""
    is_one = isinstance(value, str | bytes) or hasattr(value, "id")
    return list(value) if isinstance(value, Iterable) and not is_one else [value]


def _texts(value: object) -> list[str]:
    return [text(each) for each in _several(value)]


def _whole(value: object) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise BadInput(f"give a whole number, not {value!r}.")
    return value.__index__()


def _count(value: object) -> int:
    if (number := _whole(value)) < 1:
        raise BadInput(f"give a number from 1 up, not {number}.")
    return number


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"give True or False, not {value!r}.")
    return value


def _seconds(value: object) -> int:
    if isinstance(value, timedelta):
        return math.ceil(value.total_seconds())
    return math.ceil(parse_duration(str(value)))


def _moment(value: object) -> int:
    if isinstance(value, timedelta):
        return parse_begin(f"+{value.total_seconds():f}s")
    return parse_begin(text(value))


def _size(value: object) -> int:
    return parse_size(str(value))


def _mapping(value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise BadInput(f"give a dict, not {value!r}.")
    return value


def _uses(value: object) -> dict[str, int]:
    if isinstance(value, Mapping):
        value = [f"{name}={_count(count)}" for name, count in value.items()]
    return parse_uses(",".join(_texts(value)))


def _axes(value: object) -> list[Axis]:
    axes = []
    for name, own in _mapping(value).items():
        check_name(str(name))
        if isinstance(own, str) or not isinstance(own, Iterable):
            raise BadInput(f"give a list of values for {name}, not {own!r}.")
        check_size(len(own) if isinstance(own, Collection) else 0)
        axes.append(Axis(name, _texts(one_per_job(own))))
        if not axes[-1].values:
            raise BadInput(f"{name} has no values, so there is nothing to run.")
    return axes


def _parents(value: object) -> list[JobRange]:
    if any(isinstance(each, float) for each in _several(value)):
        raise BadInput('name a job in quotes, such as "12.10".')
    ids = (text(getattr(each, "id", each)) for each in _several(value))
    return [jobs for id in ids for jobs in parse_job_ranges(id)]


def _as(name: str, convert: Callable[[object], object]) -> Callable[[object], Options]:
    return lambda value: {name: convert(value)}


FOR_CALLS: dict[str, Callable[[object], Options]] = {
    **{name: _as(name, _count) for name in ("cpus", "max_running")},
    **{name: _as(name, _whole) for name in ("gpus", "priority", "retries", "requeue_on_timeout")},
    **{name: _as(name, text) for name in ("queue", "label", "name", "image", "gpu_model")},
    **{name: _as(name, _flag) for name in ("no_requeue", "preemptible")},
    "memory": _as("memory_mib", _size),
    "disk": _as("disk_mib", _size),
    "retry_memory": _as("growth", lambda given: terms.growth_terms(text(given))),
    "gpu_memory": _as("gpu_memory_mib", _size),
    "gpu_share": _as("gpu_share_mib", _size),
    "time": _as("time_limit_seconds", _seconds),
    "grace": _as("grace_seconds", _seconds),
    "uses": _as("uses", _uses),
    "on": _as("host", text),
    "env": _as("env", lambda given: [(text(k), text(v)) for k, v in _mapping(given).items()]),
    "send": _as("send", _texts),
    "signal": _as(
        "warning", lambda given: terms.warning_terms(text(getattr(given, "name", given)))
    ),
}
FOR_COMMANDS = FOR_CALLS | {
    **{name: _as(name, _count) for name in ("array", "nodes")},
    **{name: _as(name, text) for name in ("each_line", "each_row", "stdin")},
    **{name: _as(name, _flag) for name in ("hold", "snapshot")},
    **{name: _as(name, _parents) for name in terms.PARENT_OPTIONS},
    "begin": _as("begin_at", _moment),
    "checkpoint": _as("checkpoint", _texts),
    "notify": _as("notify", lambda given: ",".join(_texts(given)).split(",")),
    "each": _as("axes", _axes),
    "output": _as("stdout", text),
    "error": _as("stderr", text),
}


def for_describe(
    given: Mapping[str, object], known: Mapping[str, Callable[[object], Options]]
) -> Options:
    options: Options = {}
    for name, value in given.items():
        if name not in known:
            raise BadInput(f"There is no option {name} here. Use {', '.join(sorted(known))}.")
        try:
            options |= {} if value is None else known[name](value)
        except BadInput as error:
            raise BadInput(f"{name}: {error}", field=name) from None
    return options
