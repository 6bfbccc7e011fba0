"""What is stored on disk or said between programs, as lines of text, one promise a line.

Stored specs and messages leave their defaults out, so a default is part of its format.
"""

import functools
import json
import re
from enum import Enum
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec import inspect

import clustermgr
from clustermgr.core.version import VERSION
from tests.release.pins import REQUIRED, known_to

ROOT = Path(clustermgr.__file__).parents[1]
# Each format, the folder below which its type is defined, and the type's name there.
FIRST_FORMATS = {
    "spec": ("clustermgr/core", "JobSpec"),
    "submission": ("clustermgr/core", "Submission"),
    "needs": ("clustermgr/core", "Needs"),
    "join-request": ("clustermgr/core", "JoinRequest"),
    "join-reply": ("clustermgr/core", "JoinReply"),
    "sync-request": ("clustermgr/core", "SyncRequest"),
    "sync-reply": ("clustermgr/core", "SyncReply"),
    "job-state": ("clustermgr/core", "State"),
    "node-state": ("clustermgr/core", "NodeState"),
    "event-type": ("clustermgr/core", "EventType"),
    "hold-code": ("jobs", "HoldCode"),
    "node.json": ("clustermgr/agent", "_Stored"),
    "keeper.journal": ("clustermgr/agent/keeper", "Record"),
    "to-keeper": ("clustermgr/agent/keeper", "ToKeeper"),
    "from-keeper": ("clustermgr/agent/keeper", "FromKeeper"),
    "to-starter": ("clustermgr/agent/keeper", "Program"),
    "keeper-note": ("clustermgr/agent", "Harvest"),
    "pool-record": ("clustermgr/agent/htcondor", "Record"),
    "ticket-progress": ("clustermgr/client", "Progress"),
    "backup-manifest": ("clustermgr/launcher", "Manifest"),
}
FORMATS = {
    "1.0.0": FIRST_FORMATS,
    "1.1.0": {
        "ability": ("clustermgr/core", "Ability"),
        "bundle": ("clustermgr/core", "Bundle"),
        "tunnel-frame": ("clustermgr/core/frames.py", "Frame"),
        "tunnel-open": ("clustermgr/core/frames.py", "Open"),
        "tunnel-ready": ("clustermgr/core/frames.py", "Ready"),
        "tunnel-exit": ("clustermgr/core/frames.py", "Exit"),
        "tunnel-problem": ("clustermgr/core/frames.py", "Problem"),
        "login-answer": ("clustermgr/core/login_socket.py", "Answer"),
        "dag-plan": ("clustermgr/dialects/dag", "Plan"),
        "sample-point": ("clustermgr/samples", "Point"),
        "gpu-holding": ("clustermgr/agent/local", "_Holding"),
        "notebook-record": ("clustermgr/client/inside", "Server"),
    },
}
# Values by which one release finds, or makes sense of, what another has left.
CONSTANTS = {
    "protocol": ("clustermgr/core", "PROTOCOL"),
    "enrolment-file": ("clustermgr/agent/enrolment.py", "FILE_NAME"),
    "agent-folder": ("clustermgr/agent/control.py", "FOLDER"),
    "journal-file": ("clustermgr/agent/keeper/journal.py", "NAME"),
    "keeper-lock": ("clustermgr/agent/keeper", "LOCK"),
    "frame-length-bytes": ("clustermgr/agent/keeper", "_LENGTH_BYTES"),
    "process-marker": ("clustermgr/agent/keeper", "MARKER"),
    "pool-record-file": ("clustermgr/agent/htcondor", "_RECORD"),
    "backup-manifest-file": ("clustermgr/launcher", "MANIFEST"),
}
BOUNDS = {"ge": "at least", "min_length": "at least", "le": "at most", "max_length": "at most"}


def current():
    found = {f"constant {name} = {_find(*place)}" for name, place in CONSTANTS.items()}
    for formats in known_to(VERSION, FORMATS):
        for name, place in formats.items():
            found.update(_lines(inspect.type_info(_find(*place)), f"format {name}"))
    return found


@functools.cache
def _find(below, name):
    """By its name, so that it may move between files."""
    place = ROOT / below
    definition = re.compile(rf"^(class {name}\b|{name}(: .*)? = )", re.MULTILINE)
    files = [place] if place.is_file() else sorted(place.rglob("*.py"))
    files = [file for file in files if definition.search(file.read_text())]
    assert len(files) == 1, f"{below} defines {name} in {files}. If it has moved, say where above."
    module = ".".join(files[0].relative_to(ROOT).with_suffix("").parts)
    return getattr(import_module(module.removesuffix(".__init__")), name)


def _lines(shape, path):
    for bound, words in BOUNDS.items():
        if (limit := getattr(shape, bound, None)) is not None:
            yield f"{path} is {words} {limit}"
    match shape:
        case inspect.Metadata():
            yield from _lines(shape.type, path)
        case inspect.UnionType():
            for option in shape.types:
                yield from _lines(option, path)
        case inspect.StructType():
            yield from _struct(shape, f"{path}<{shape.tag}>" if shape.tag else path)
        case inspect.EnumType():
            yield from (f"{path} may be {member.value}" for member in shape.cls)
        case inspect.LiteralType():
            yield from (f"{path} may be {value}" for value in shape.values)
        case inspect.CollectionType():
            yield from _lines(shape.item_type, f"{path}[]")
        case inspect.TupleType():
            for place, item in enumerate(shape.item_types):
                yield from _lines(item, f"{path}[{place}]")
        case inspect.DictType():
            yield from _lines(shape.key_type, f"{path}.(key)")
            yield from _lines(shape.value_type, f"{path}.*")
        case _:
            yield f"{path}: {type(shape).__name__.removesuffix('Type').lower()}"


def _struct(shape, path):
    yield path
    if not shape.forbid_unknown_fields:
        yield f"{path} passes over unknown fields"
    elif shape.cls.__struct_config__.omit_defaults:
        yield f"{path} leaves defaults out"  # or a new field would reach readers that refuse it
    if shape.tag:
        yield f"{path} has its tag in {shape.tag_field}"
    for place, field in enumerate(shape.fields):
        name = f"{path}.{field.encode_name}"
        yield f"{name} is {f'at {place}' if shape.array_like else 'named'}"
        if field.required:
            yield name + REQUIRED
            yield f"{name} is always written"
        else:
            yield f"{name} defaults to {_default(field)}"
        is_spec = getattr(field.type, "cls", None) is _find(*FIRST_FORMATS["spec"])
        yield from [f"{name}: spec"] if is_spec else _lines(field.type, name)


def _default(field):
    has_factory = field.default is msgspec.NODEFAULT
    value = field.default_factory() if has_factory else field.default
    if isinstance(value, msgspec.Struct):
        return "its own defaults" if value == type(value)() else repr(value)
    return json.dumps(value.value if isinstance(value, Enum) else msgspec.to_builtins(value))
