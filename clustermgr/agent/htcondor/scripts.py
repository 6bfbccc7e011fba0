"""The shell scripts that run a job on a pool's machine, and pack what it made.

A script carries any text, which HTCondor's own quoting cannot, and keeps the job's command
and variables out of its job ad, which everybody on the pool can read.
"""

import os
import re
from pathlib import PurePosixPath
from shlex import join, quote

from clustermgr.agent.environment import environment
from clustermgr.core.messages import Launch
from clustermgr.core.specs import JobSpec

# In HTCondor's scratch folder. The job starts in WORK; only BACK returns.
RUN, PACK, WORK, BACK = "run.sh", "pack.sh", "work", "back"
FILES, CANNOT_START, CANNOT_FETCH = "files", "cannot-start", "cannot-fetch"
_SET_BY_THE_POOL = re.compile(r"PWD|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|_CONDOR_.*")


def run_script(spec: JobSpec, launch: Launch, *, in_scratch: bool) -> str:
    program, *arguments = spec.command
    stdin = spec.stdin
    if in_scratch:
        program = f"./{spec.executable_input}" if spec.executable_input else program
        stdin = spec.stdin_input or stdin
    lines = [
        f'back="$PWD/{BACK}"; mkdir -p "$back/{FILES}" {WORK}',
        'fail() { printf %s "$2" > "$back/$1"; exit 127; }',
        f"cd {quote(WORK if in_scratch else spec.folder or '/')} || "
        + _fail(CANNOT_START, f"the pool's machine has no folder {spec.folder}"),
    ]
    if in_scratch:
        for entry in spec.inputs:
            if entry.url:
                fetch = join(["curl", "-fsSL", "-o", f"./{entry.name}", "--url", entry.url])
                lines.append(f"{fetch} || {_fail(CANNOT_FETCH, f'cannot fetch {entry.url}')}")
        # A file that is newer afterwards is one that the job made or changed.
        lines.append(f"find . ../{RUN} -maxdepth 1 -type f -exec touch -t 200001010000 {{}} +")
        lines.append('export _CONDOR_SCRATCH_DIR="$PWD" _CONDOR_JOB_IWD="$PWD"')
    lines += [
        f"export {name}={quote(value)}"
        for name, value in environment(spec.env, launch, "", scratch=False).items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _SET_BY_THE_POOL.fullmatch(name)
    ]
    missing = _fail(CANNOT_START, f"the pool's machine has no program {program}")
    lines.append(f"command -v -- {quote(program)} > /dev/null || {missing}")
    redirections = [f"< {quote(stdin or os.devnull)}"]
    if not in_scratch:  # from a scratch folder, named streams come home as results instead
        if spec.stdout:
            redirections.append(f"> {quote(spec.stdout)}")
        if spec.stderr:
            redirections.append(
                "2>&1" if spec.stderr == spec.stdout else f"2> {quote(spec.stderr)}"
            )
    elif spec.stderr and spec.stderr == spec.stdout:
        redirections.append("2>&1")
    # With exec, HTCondor sees the job's own exit code or signal.
    lines.append(f"exec {join([program, *arguments])} {' '.join(redirections)}")
    return "\n".join(lines) + "\n"


def pack_script(spec: JobSpec) -> str:
    """Copy out what may be a result. Left to itself, HTCondor holds a job that lacks one."""
    files = f"../{BACK}/{FILES}"
    lines = ["#!/bin/sh", f"mkdir -p {BACK}/{FILES}; cd {WORK} || exit 0"]
    if spec.outputs is None:
        lines.append(f"find -L . -maxdepth 1 -type f -newer ../{RUN} -exec cp -L {{}} {files} ';'")
    for entry in spec.outputs or ():
        path = PurePosixPath(entry)
        if not path.is_absolute() and ".." not in path.parts:
            parent = quote(f"{files}/{path.parent}")
            lines.append(f"mkdir -p {parent} && cp -RL {quote(f'./{path}')} {parent} 2> /dev/null")
    return "\n".join([*lines, "exit 0\n"])


def _fail(kind: str, message: str) -> str:
    return f"fail {kind} {quote(message)}"
