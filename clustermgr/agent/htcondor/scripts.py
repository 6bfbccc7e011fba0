"""The shell scripts that run a job on a pool's machine, and pack what it made.

A script carries any text, which HTCondor's own quoting cannot, and keeps the job's command
and variables out of its job ad, which everybody on the pool can read.
"""

import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from shlex import join, quote

from clustermgr.agent.environment import environment
from clustermgr.agent.executor import Start
from clustermgr.agent.files.collector import PYTHON_CACHE
from clustermgr.agent.files.scratch import for_sent_stdin
from clustermgr.core.job_variables import DEADLINE, TEMPORARY_FOLDERS
from clustermgr.core.specs import UNLIMITED, JobSpec, LimitName

# In HTCondor's scratch folder. The job starts in WORK; only BACK returns.
RUN, PACK, WORK, BACK = "run.sh", "pack.sh", "work", "back"
FILES, CANNOT_START, CANNOT_FETCH = "files", "cannot-start", "cannot-fetch"
NOTES, UNRETURNABLE = "notes", "unreturnable"  # each entry ends with a NUL
ENTRY_POINT = "/.singularity.d/runscript"  # Apptainer turns a Docker image's into this too
_SET_BY_THE_POOL = re.compile(r"PWD|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|_CONDOR_.*")
_SET_BY_AN_IMAGE = ("PATH", "LD_LIBRARY_PATH", "HOME")  # Apptainer never passes these in either
# The limits that every sh can set, with the option and the size of its unit.
_ULIMITS: dict[LimitName, tuple[str, int]] = {
    "as": ("v", 1024),
    "core": ("c", 512),
    "cpu": ("t", 1),
    "data": ("d", 1024),
    "memlock": ("l", 1024),
    "nofile": ("n", 1),
    "stack": ("s", 1024),
    "fsize": ("f", 512),  # last, as it also limits the notes
}


def run_script(spec: JobSpec, start: Start, *, in_scratch: bool) -> str:
    command, stdin = list(spec.command), quote(spec.stdin or os.devnull)
    if spec.stdin_input and (in_scratch or for_sent_stdin(spec)):
        stdin = f'"$top"/{WORK}/{quote(spec.stdin_input)}'
    if in_scratch and spec.executable_input:
        command[0] = f"./{spec.executable_input}"
    lines = [
        f'top="$PWD"; mkdir -p {BACK}/{FILES} {WORK}',
        f'fail() {{ printf %s "$2" > "$top/{BACK}/$1"; exit 127; }}',
        f"""note() {{ printf '%s\\0' "$1" >> "$top/{BACK}/{NOTES}"; }}""",
        f"cd {quote(WORK if in_scratch else spec.folder or '/')} || "
        + _fail(CANNOT_START, f"the pool's machine has no folder {spec.folder}"),
        *(_scratch_lines(spec) if in_scratch else ()),
        *_exports(spec, start),
        f"[ -r {stdin} ] || " + _fail(CANNOT_START, f"the pool's machine cannot read {spec.stdin}"),
    ]
    missing = f"the pool's machine has no program {command[0]}"
    if spec.image and not command[0]:
        command[0] = ENTRY_POINT
        missing = "the pool did not start it with Apptainer, so it must name its executable"
        lines.append("export SINGULARITY_NO_EVAL=1")  # or a shell would read the arguments
    lines.append(f"command -v -- {quote(command[0])} > /dev/null || {_fail(CANNOT_START, missing)}")
    if limit := start.time_limit_seconds:
        lines.append(f"now=$(date +%s) && export {DEADLINE}=$((now + {limit}))")
    lines += _settings(spec)
    redirections = " ".join(_redirections(spec, start, in_scratch=in_scratch))
    # With exec, HTCondor sees the job's own exit code or signal.
    lines.append(f"exec {join(command)} < {stdin} {redirections}")
    return "\n".join(lines) + "\n"


def _scratch_lines(spec: JobSpec) -> Iterator[str]:
    for entry in spec.inputs:
        if entry.url:
            fetch = join(["curl", "-fsSL", "-o", f"./{entry.name}", "--url", entry.url])
            yield f"{fetch} || {_fail(CANNOT_FETCH, f'cannot fetch {entry.url}')}"
    # An input that has another time afterwards is one that the job changed.
    yield f"find . ../{RUN} -type f -exec touch -t 200001010000 {{}} +"
    yield 'export _CONDOR_SCRATCH_DIR="$PWD" _CONDOR_JOB_IWD="$PWD"'


def _exports(spec: JobSpec, start: Start) -> Iterator[str]:
    for name, value in environment(spec.env, start.launch, "", scratch=False).items():
        if _SET_BY_THE_POOL.fullmatch(name) or (spec.image and name in _SET_BY_AN_IMAGE):
            continue
        export = f"export {name}={quote(value)}"
        if name in TEMPORARY_FOLDERS and value.startswith("/"):
            note = f'{name} was left to the pool: its machine cannot write to "{value}".'
            tell = ":" if name == "XDG_RUNTIME_DIR" else f"note {quote(note)}"  # logins all have it
            yield f"[ -w {quote(f'{value}/.')} ] && {export} || {tell}"
        elif re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            yield export


def _settings(spec: JobSpec) -> Iterator[str]:
    if spec.umask is not None:
        yield f"umask {spec.umask:03o}"
    for name in sorted(spec.limits.keys() - _ULIMITS.keys()):
        yield f"note 'Its {name} limit was not set: a pool cannot be given one.'"
    for name, (option, unit) in _ULIMITS.items():
        if name in spec.limits:
            value = "unlimited" if spec.limits[name] == UNLIMITED else spec.limits[name] // unit
            most = f"$(ulimit -H -{option})"
            yield (
                f'ulimit -S -{option} {value} 2> /dev/null || {{ note "Its {name} limit (ulimit '
                f"-{option}) was {most}, not {value}: the pool's machine allows no more.\"; "
                f"ulimit -S -{option} {most}; }}"
            )


def _redirections(spec: JobSpec, start: Start, *, in_scratch: bool) -> Iterator[str]:
    """From a scratch folder, named streams come home as results instead."""
    arrow = ">>" if start.appends(spec) else ">"
    if spec.stdout and not in_scratch:
        yield f"{arrow} {quote(spec.stdout)}"
    if spec.stderr and spec.stderr == spec.stdout:
        yield "2>&1"
    elif spec.stderr and not in_scratch:
        yield f"2{arrow} {quote(spec.stderr)}"


def pack_script(spec: JobSpec) -> str:
    """Copy out what may be a result. Left to itself, HTCondor holds a job that lacks one."""
    files = f"../{BACK}/{FILES}"
    lines = ["#!/bin/sh", f"mkdir -p {BACK}/{FILES}; cd {WORK} || exit 0"]
    if spec.outputs is None:
        lines += _pack_what_is_new(spec, files)
    for entry in spec.outputs or ():
        path = PurePosixPath(entry)
        if not path.is_absolute() and ".." not in path.parts:
            parent = quote(f"{files}/{path.parent}")
            lines.append(f"mkdir -p {parent} && cp -RL {quote(f'./{path}')} {parent} 2> /dev/null")
    return "\n".join([*lines, "exit 0\n"])


def _pack_what_is_new(spec: JobSpec, files: str) -> Iterator[str]:
    """HTCondor would also hold it over a pipe or a broken link, so only plain files go back."""

    def for_each(tests: str, action: str) -> str:
        return f"find . {tests} -exec /bin/sh -c {quote(f'for f; do {action}; done')} sh {{}} +"

    inputs = join(f"./{entry.name}" for entry in spec.inputs if entry.digest or entry.url)
    changed = f'[ "$f" -nt ../{RUN} ] || [ "$f" -ot ../{RUN} ]'
    yield f'for f in {inputs}; do {changed} || rm -f "$f"; done'
    copy = f'[ -f "$f" ] && cp -L "$f" "{files}/$f"'
    copy += f""" || printf '%s\\0' "${{f#./}}" >> ../{BACK}/{UNRETURNABLE}"""
    if spec.return_folders:
        yield for_each("-type d", f'mkdir -p "{files}/$f"')
        yield for_each("! -type d", copy)
    else:
        yield for_each("-maxdepth 1 ! -type d", copy)
        # One empty file stands for all that a folder holds, so that the folder can be named.
        files_in = f'find "$f" -name {PYTHON_CACHE} -prune -o ! -type d -print'
        mark = f'mkdir "{files}/$f" && : > "{files}/$f/.more"'
        yield for_each("-mindepth 1 -maxdepth 1 -type d", f'[ "$({files_in})" ] && {mark}')


def _fail(kind: str, message: str) -> str:
    return f"fail {kind} {quote(message)}"
