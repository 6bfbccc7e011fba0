"""What a job asks for: resources, machines, time, and what happens when it ends."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from clustermgr.client.submit_file import keys, values
from clustermgr.client.submit_file.columns import NODE, Each, across
from clustermgr.client.submit_file.context import at
from clustermgr.client.submit_file.server import NoClusterId
from clustermgr.client.submit_file.settings import Settings
from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import Ad, Expression, check_requirements, parse
from clustermgr.core.specs import MAX_SECONDS

_SECONDS = values.integer(1, MAX_SECONDS)
_FLAVOUR_SECONDS = values.one_of(  # CERN's names for time limits
    {"ESPRESSO": 20 * 60, "MICROCENTURY": 3600, "LONGLUNCH": 2 * 3600, "WORKDAY": 8 * 3600}
    | {"TOMORROW": 86400, "TESTMATCH": 3 * 86400, "NEXTWEEK": 7 * 86400}
)
_POLICY_EXPRESSIONS = (
    *("on_exit_remove", "on_exit_hold", "on_exit_hold_reason", "on_exit_hold_subcode"),
    *("periodic_hold", "periodic_hold_reason", "periodic_hold_subcode"),
    *("periodic_release", "periodic_remove"),
)
_GPU_PROPERTY = re.compile(
    r'"[^"]*"|(?<![\w.])(Capability|GlobalMemoryMb|DeviceName|DriverVersion)\b', re.IGNORECASE
)
_IMPLIED_RETRIES = 2


def _parsed(settings: Settings, text: str) -> Expression:
    """The `+Name` lines that it reads count as used."""
    expression = parse(text)
    settings.scope.table.used.update(f"my.{name.lower()}" for name in expression.names)
    return expression


def _expression(settings: Settings, text: str) -> str:
    expression = _parsed(settings, text)
    if unknown := expression.unknown_functions:
        raise BadInput(f"there is no function {unknown[0]}().")
    return expression.text


def _read_expression(settings: Settings, key: str, rewrite: Callable[[str], str] = str) -> Any:
    return settings.read(key, lambda text: _expression(settings, rewrite(text)))


def read_attributes(settings: Settings) -> Any:
    """The `+Name` lines. Expanding one does not count as using it."""
    scope, names, texts = settings.scope, [], []
    for name in scope.table.attributes:
        macro = scope.table[name]
        if keys.KEY_OF.get(name) in keys.HONOURED:  # another spelling of a key
            continue
        with at(macro.place, macro.name):
            own = scope.columns.per_job(scope.expand(macro.text, macro.place))
            try:
                texts.append(across(partial(_attribute, settings), own))
            except _LeftOut as cause:
                settings.warn(name, f"{macro.name} is left out: {cause}")
                continue
        names.append(macro.name[1:] if macro.name[0] == "+" else macro.name[len("my.") :])

    def of_one_job(*own: str) -> dict[str, str]:
        return scope.context.spent_on({n: text for n, text in zip(names, own, strict=True) if text})

    return across(of_one_job, *texts)


class _LeftOut(Exception):
    pass


def _attribute(settings: Settings, text: str) -> str:
    if NODE in text:
        raise _LeftOut("an attribute cannot hold $(Node).")
    try:
        text = settings.context.with_cluster_id(text)
    except NoClusterId as error:
        raise _LeftOut(error) from None
    try:
        return text.strip() and _parsed(settings, text).text
    except BadInput as error:
        raise BadInput(f'{error} Text needs double quotes, as in +Name = "two words".') from None


def _names_read(settings: Settings, texts: Any) -> set[str]:
    names: set[str] = set()
    for text in set(texts if type(texts) is Each else [texts]) - {None}:
        with suppress(BadInput):  # a size with a unit is no expression
            expression = _parsed(settings, text)
            names.update(f"my.{name.lower()}" for name in expression.names)
            names.update(settings.scope.table.attributes if expression.calls_eval else ())
    return names


def _attributes_for(settings: Settings, texts: Any, attributes: Any) -> Any:
    """As tuples; empty if no text reads one, so that jobs which differ in them share the work."""
    if _names_read(settings, texts).isdisjoint(settings.scope.table.attributes):
        return ()
    return across(lambda own: tuple(own.items()), attributes)


def _cpus(text: str, job: Ad) -> int:
    """As a pool does, give a whole core for part of one."""
    return values.within(0, 100_000, math.ceil(values.number(text, job))) or 1


def _gpus(text: str, job: Ad) -> int:
    return values.within(0, 1000, math.trunc(values.number(text, job)))


def _size(bare_unit: str, text: str, job: Ad) -> int | None:
    return values.size_mib(text, bare_unit, job) or None


# Each request's attribute, its value if it is unset, and how to read it.
_REQUESTS: dict[str, tuple[str, int | None, Callable[[str, Ad], int | None]]] = {
    "request_cpus": ("RequestCpus", 1, _cpus),
    "request_gpus": ("RequestGpus", 0, _gpus),
    "request_memory": ("RequestMemory", None, partial(_size, "MiB")),
    "request_disk": ("RequestDisk", None, partial(_size, "KiB")),
}


def _read_requests(settings: Settings, attributes: Any) -> dict[str, Any]:
    """Each may be an expression over the job's attributes, and over the other requests."""
    texts = {key: settings.read(key) for key in _REQUESTS}
    reads = {key: _names_read(settings, texts[key]) for key in texts}
    done: dict[str, Any] = {}
    while left := [key for key in texts if key not in done]:
        unknown = {f"my.{_REQUESTS[key][0].lower()}" for key in left}
        key = min(left, key=lambda key: len(reads[key] & unknown))
        own = _attributes_for(settings, texts[key], attributes) if reads[key] else ()
        others = done if reads[key] else {}
        work_out = cache(partial(_request, settings, key, tuple(others)))
        with settings.about(key):
            done[key] = across(work_out, texts[key], own, *others.values())
    return done


def _request(
    settings: Settings,
    key: str,
    other_keys: tuple[str, ...],
    text: str | None,
    attributes: tuple[tuple[str, str], ...],
    *others: int | None,
) -> int | None:
    _, unset, read = _REQUESTS[key]
    if text is None or text.lower() == "undefined":
        return unset
    if re.search("MemoryUsage|DiskUsage|NumJobStarts", text, re.IGNORECASE):
        advice = " To run again with more, set retry_request_memory." * (key == "request_memory")
        settings.warn(key, f"{key} is worked out once, for the first run.{advice}")
    known = {
        _REQUESTS[other][0]: amount * 1024 if amount and other == "request_disk" else amount
        for other, amount in zip(other_keys, others, strict=True)
    }
    return read(text, Ad(known | {"NumJobStarts": 0}, dict(attributes)))


def _gpu_clauses(settings: Settings) -> list[Any]:
    """Nodes describe their GPUs as CUDACapability and so on."""

    def on_the_node(text: str) -> str:
        return _GPU_PROPERTY.sub(lambda word: f"CUDA{word[1]}" if word[1] else word[0], text)

    def capability(symbol: str) -> Callable[[str], str]:
        return lambda text: f"CUDACapability {symbol} {values.number(text)}"

    return [
        settings.read("gpus_minimum_capability", capability(">=")),
        settings.read("gpus_maximum_capability", capability("<=")),
        _read_expression(settings, "require_gpus", on_the_node),
    ]


def _all_of(own: str | None, gpus: int, *for_gpus: str | None) -> str | None:
    clauses = list(filter(None, (own, *(for_gpus if gpus else ()))))
    return (
        " && ".join(f"({clause})" for clause in clauses)
        if clauses[1:]
        else "".join(clauses) or None
    )


def _check_requirements(text: str | None, attributes: tuple[tuple[str, str], ...]) -> None:
    if text and attributes:
        check_requirements(text, dict(attributes))


def read_resources(settings: Settings, attributes: Any) -> dict[str, Any]:
    requests = _read_requests(settings, attributes)
    gpus = requests["request_gpus"]
    share = settings.read("clustermgr_gpu_share", values.size_mib)
    any_gpu = across(lambda gpus, share: gpus or share, gpus, share)
    gpu_memory = settings.read("gpus_minimum_memory", values.size_mib) if any_gpu else None
    clauses = _gpu_clauses(settings) if any_gpu else []
    requirements = across(_all_of, _read_expression(settings, "requirements"), any_gpu, *clauses)
    with settings.about("requirements"):
        read = _attributes_for(settings, requirements, attributes)
        across(cache(_check_requirements), requirements, read)
    return {
        "cpus": requests["request_cpus"],
        "memory_mib": requests["request_memory"],
        "disk_mib": requests["request_disk"],
        "gpus": gpus,
        "gpu_memory_mib": across(
            lambda gpu, mib: mib if gpu and mib else None, any_gpu, gpu_memory
        ),
        "gpu_share_mib": across(lambda mib: mib or None, share),
        "gpu_model": settings.read("clustermgr_gpu_model", values.unquoted),
        "requirements": requirements,
        "rank": _read_expression(settings, "rank"),
        "queue": settings.read("clustermgr_queue", values.unquoted),
        "label": settings.read("clustermgr_label", values.unquoted),
        "priority": settings.read("priority", values.integer(-1_000_000, 1_000_000)),
        "hold": settings.read("hold", values.boolean, False),
        "grace_seconds": settings.read("job_max_vacate_time", values.integer(0, 86400), 10),
    }


def _shortest(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def _retry_until(text: str) -> str:
    if re.fullmatch(r"-?[0-9]+", text):
        return f"ExitCode =?= {text}"
    return text


def read_policy(settings: Settings) -> tuple[dict[str, Any], Any]:
    """The fields about ending, and max_retries as HTCondor counts it: None if nothing sets it."""
    runtime = across(
        lambda exact, flavour: exact or flavour,
        settings.read("+MaxRuntime", lambda text: _SECONDS(values.unquoted(text))),
        settings.read("+JobFlavour", _FLAVOUR_SECONDS),
    )
    allowed = [settings.read(f"allowed_{part}_duration", _SECONDS) for part in ("execute", "job")]
    limit = across(_shortest, runtime, *allowed)
    success = settings.read("success_exit_code", values.integer(0, 255))
    parts = {key: _read_expression(settings, key) for key in _POLICY_EXPRESSIONS} | {
        "retry_until": _read_expression(settings, "retry_until", _retry_until),
        "retry_memory_mib": settings.read("retry_request_memory", values.size_mib),
        "hold_on_time_limit": across(lambda limit, runtime: limit != runtime, limit, runtime),
    }

    def policy(*own: Any) -> dict[str, Any] | None:
        return {name: value for name, value in zip(parts, own, strict=True) if value} or None

    def retries(given: int | None, until: str | None, success: int | None) -> int | None:
        return _IMPLIED_RETRIES if given is None and (until or success is not None) else given

    given = settings.read("max_retries", values.integer(0, 10_000))
    max_retries = across(retries, given, parts["retry_until"], success)
    fields = {
        "time_limit_seconds": limit,
        "retries": across(lambda count: count or 0, max_retries),
        "success_exit_code": across(lambda code: code or 0, success),
        "policy": across(policy, *parts.values()),
    }
    return fields, max_retries
