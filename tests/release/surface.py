"""The public surface as lines of text, one promise a line."""

import inspect
import re
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

import click

import clustermgr
from clustermgr.cli.main import main
from tests.api.route_rules import RULES
from tests.release.pins import REQUIRED

REPOSITORY = Path(__file__).parents[2]
# The command line shares these with the client. The manual leaves them out.
INTERNAL = ("Client.connection", "Client.send", "JobDescription.expand", "JobDescription.handlers")
PROTOCOLS = ("__len__", "__iter__", "__getitem__", "__contains__", "__enter__", "__exit__")


def current():
    return {*_commands(main, "clustermgr"), *_variables(), *_routes(), *_api(), *_python()}


def _commands(command, name):
    yield f"command {name}"
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            spellings = [f"argument-{arguments.index(parameter) + 1}"]
        elif parameter.hidden:
            continue
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
        for line in (f"command {name} {spelling}" for spelling in spellings):
            yield line
            if parameter.required:
                yield line + REQUIRED
            if isinstance(parameter, click.Option):
                yield f"{line} {'is a flag' if parameter.is_flag else 'takes a value'}"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{line} repeats"
            yield from (f"{line} = {choice}" for choice in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from _commands(command.get_command(context, child), f"{name} {child}")


def _variables():
    """Settings, and what jobs are told. They are read in many places, always by their full name."""
    for package in ("clustermgr", "nodes", "jobs", "scheduler"):
        for source in (REPOSITORY / package).rglob("*.py"):
            names = re.findall(r"""["'](CLUSTERMGR_\w+|DATABASE_URL)["']""", source.read_text())
            yield from (f"variable {name}" for name in names)


def _routes():
    """The route tests prove that these rules name every route and method, and that each works."""
    for rule in filter(None, RULES.splitlines()):
        _, method, path, *_ = rule.split()
        path = path.replace("/node/drained/", "/node/busy/")  # the pins know one node
        if not path.startswith("/api/v1/") or path.endswith(("/schema/", "/docs/")):
            yield f"route {method} {re.sub(r'{[^}]*}', '{}', path.partition('?')[0])}"


def _api():
    from drf_spectacular.generators import SchemaGenerator

    document = SchemaGenerator().get_schema(public=True)
    shapes = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"api {method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            yield name
            for parameter in operation.get("parameters", ()):
                if parameter["in"] != "path":
                    line = f"{name} {parameter['in']}:{parameter['name']}"
                    yield from _fields(parameter["schema"], line, shapes, sent=True)
                    if parameter.get("required"):
                        yield line + REQUIRED
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from _fields(body["schema"], f"{name} body", shapes, sent=True)
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{name} {status}"
                    for body in response.get("content", {}).values():
                        yield from _fields(body["schema"], f"{name} {status}", shapes, sent=False)


def _fields(shape, name, shapes, *, sent):
    """By their path in the JSON, since the names of the schema's components are internal."""
    if "$ref" in shape:
        shape = shapes[shape["$ref"].rpartition("/")[2]]
    options = [option for key in ("allOf", "anyOf", "oneOf") for option in shape.get(key, ())]
    for option in options:
        yield from _fields(option, name, shapes, sent=sent)
    kinds = shape.get("type", [])
    if "properties" in shape or not (kinds or options):
        yield name
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        if "properties" not in shape and (sent or kind != "null"):
            yield f"{name}: {kind}"
    if sent:
        yield from (f"{name} = {value}" for value in shape.get("enum", ()) if value)
        yield from (f"{name}.{field}{REQUIRED}" for field in shape.get("required", ()))
    for field, inner in shape.get("properties", {}).items():
        yield from _fields(inner, f"{name}.{field}", shapes, sent=sent)
    for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(shape.get(key), dict):
            yield from _fields(shape[key], name + mark, shapes, sent=sent)


def _python():
    for export in clustermgr.__all__:
        cls, name = getattr(clustermgr, export), f"python {export}"
        yield name
        for base in cls.__mro__[1:-1]:
            if base.__name__ in clustermgr.__all__ or base in (ValueError, Sequence, str):
                yield f"{name} is a {base.__name__}"
        if issubclass(cls, Enum):
            yield from (f"{name}.{member.name} = {member.value}" for member in cls)
            continue
        for ours in (base for base in cls.__mro__ if base.__module__.startswith("clustermgr")):
            assigned = re.findall(r"self\.([a-z]\w*)(?::[^=\n]+)? = ", inspect.getsource(ours))
            for member in {*vars(ours), *assigned}:
                is_public = not member.startswith("_") and f"{export}.{member}" not in INTERNAL
                if is_public or member in PROTOCOLS:
                    yield f"{name}.{member}"
                    if inspect.isroutine(getattr(cls, member, None)) and member not in PROTOCOLS:
                        yield from _parameters(getattr(cls, member), f"{name}.{member}()")
        if export in ("Client", "JobDescription"):  # users are handed the others ready made
            yield from _parameters(cls, f"{name}()")


def _parameters(function, name):
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters, start=1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} {'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'}"
            continue
        yield f"{name} {parameter.name}"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name} {parameter.name} is at {place}"
        if parameter.default is parameter.empty:
            yield f"{name} {parameter.name}{REQUIRED}"
