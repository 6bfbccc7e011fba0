"""What a batch job runs: a few lines of shell that set the stage, and then its script.

Both travel in the job's environment, so that the script is stored at submit with no upload.
"""

import json
import os
import re
import shlex
import shutil
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from clustermgr.core.job_variables import PROCESSES_PER_NODE, RENDEZVOUS
from clustermgr.core.placeholders import literal, placeholder
from clustermgr.core.specs import Submission
from clustermgr.dialects.slurm import commands, stored
from clustermgr.dialects.slurm.submitting import patterns
from clustermgr.dialects.slurm.submitting.amounts import Options
from clustermgr.dialects.slurm.submitting.patterns import Field

# Debian's sh drops exported functions, such as `module`. With -p, bash passes them on unread.
BASH = ("/bin/bash", "--norc", "-pc")
# Names a file in which the job's sruns count their steps and share out its CPUs.
STEPS_FILE = "SLURM_STEPS_FILE"
# Programs that find these take themselves for one copy per node, and not for one of srun's tasks.
ONE_COPY_PER_NODE = (PROCESSES_PER_NODE, *(n for n in RENDEZVOUS if not n.startswith("MASTER_")))
FORGET_THE_SCRIPT = 'unset "${!CLUSTERMGR_BATCH_@}"'
_START, _PIECE = "CLUSTERMGR_BATCH_START", "CLUSTERMGR_BATCH_SCRIPT_"
_PYTHON = shlex.join([sys.executable, "-P", "-m"])
_PIECE_CHARACTERS = 30_000  # Linux allows a variable 128 KiB

_VARIABLES = """\
export SLURMD_NODENAME=${CLUSTERMGR_NODE:-${HOSTNAME%%.*}}
export SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_GTIDS=0 SLURM_TASK_PID=$$
export SLURM_JOB_UID=$UID SLURM_JOB_GID=${GROUPS[0]}
[ "$CLUSTERMGR_ATTEMPT" = 1 ] || export SLURM_RESTART_COUNT=$((CLUSTERMGR_ATTEMPT - 1))
[ -z "$CUDA_VISIBLE_DEVICES" ] || export SLURM_JOB_GPUS=$CUDA_VISIBLE_DEVICES
[ -z "$CLUSTERMGR_DEADLINE" ] || export SLURM_JOB_END_TIME=$CLUSTERMGR_DEADLINE
printf -v SLURM_JOB_START_TIME '%(%s)T' -1; export SLURM_JOB_START_TIME"""
# Programs connect to what the list names, and a node's name need not be a host's.
_OWN_HOST = """\
SLURM_JOB_NODELIST=$SLURMD_NODENAME
[ "${HOSTNAME%%.*}" = "${SLURMD_NODENAME%%.*}" ] || getent hosts "$SLURMD_NODENAME" >/dev/null ||
    SLURM_JOB_NODELIST=$HOSTNAME"""
# Python imports from a script's folder, so that must be nobody else's.
_OWN_FOLDER = """\
CLUSTERMGR_BATCH_FOLDER=/tmp/clustermgr-batch-$UID
mkdir -pm700 "$CLUSTERMGR_BATCH_FOLDER" 2>/dev/null && [ -O "$CLUSTERMGR_BATCH_FOLDER" ] &&
    [ ! -L "$CLUSTERMGR_BATCH_FOLDER" ] || CLUSTERMGR_BATCH_FOLDER=$(mktemp -d) || exit"""
# Both are deleted at once, and live as long as the script does.
_FILES = f"""\
CLUSTERMGR_BATCH_FILE=$CLUSTERMGR_BATCH_FOLDER/$CLUSTERMGR_CONTAINER_ID.$$
exec 250>"$CLUSTERMGR_BATCH_FILE" 251>"$CLUSTERMGR_BATCH_FILE.steps" || exit
rm "$CLUSTERMGR_BATCH_FILE" "$CLUSTERMGR_BATCH_FILE.steps"
export {STEPS_FILE}=/proc/$$/fd/251"""
# Jobs that start together may each write them, so they are moved into place, srun last.
_COMMANDS = f"""\
CLUSTERMGR_BATCH_BIN=$CLUSTERMGR_BATCH_FOLDER/bin-{zlib.crc32(os.fsencode(sys.executable)):08x}
if [ ! -x "$CLUSTERMGR_BATCH_BIN/srun" ]; then
    mkdir -p "$CLUSTERMGR_BATCH_BIN/$$"
    {_PYTHON} clustermgr slurm install "$CLUSTERMGR_BATCH_BIN/$$" &>/dev/null &&
        mv "$CLUSTERMGR_BATCH_BIN/$$"/* "$CLUSTERMGR_BATCH_BIN"
    rm -r "$CLUSTERMGR_BATCH_BIN/$$"
fi
PATH=$CLUSTERMGR_BATCH_BIN:$PATH"""


def command(script_name: str, arguments: list[str]) -> list[str]:
    return [*BASH, f'eval "${_START}"', *map(literal, (script_name, *arguments))]


def has_our_commands(path: str) -> bool:
    """If not, a script would find no srun, or that of a real Slurm."""
    found = shutil.which("srun", path=path)
    is_passing = re.search("/clustermgr-(batch|salloc)-", found or "")  # one job's, on one machine
    return found is not None and not is_passing and commands.is_ours(Path(found))


def add_script(submission: Submission, script: str, options: Options) -> None:
    """Call it once the submission has its warning signal, and is an array if it is to be one."""
    lines = []
    if submission.warning_signal and not submission.warn_first_only:  # it is for srun's tasks
        lines.append(f"trap '' {submission.warning_signal}")
    lines += map(literal, _on_several_nodes(submission) if submission.nodes > 1 else ())
    lines += map(literal, (_VARIABLES, *[_OWN_HOST] * (submission.nodes == 1)))
    lines += ["export SLURM_JOB_NODELIST SLURM_NODELIST=$SLURM_JOB_NODELIST"]
    lines += _streams(submission, options)
    starts = range(0, len(script), _PIECE_CHARACTERS)
    pieces = {f"{_PIECE}{n}": script[at : at + _PIECE_CHARACTERS] for n, at in enumerate(starts)}
    # As the kernel reads a #! line: a program, and at most one argument.
    interpreter = script.partition("\n")[0][2:].strip().split(maxsplit=1)
    lines += [
        literal(_OWN_FOLDER),
        *[literal(_COMMANDS)] * (not has_our_commands(submission.env.get("PATH", ""))),
        literal(_FILES),
        *(f'printf %s "${name}" >&250 || exit' for name in pieces),
        literal(FORGET_THE_SCRIPT),
        literal(f'exec -- {shlex.join(interpreter)} /proc/$$/fd/250 "$@"'),
    ]
    submission.env |= {_START: "\n".join(lines)} | {n: literal(text) for n, text in pieces.items()}
    submission.literal = any(
        "$$(" in text for text in (*submission.command, *submission.env.values())
    )


def _on_several_nodes(submission: Submission) -> Iterator[str]:
    helper = f"{_PYTHON} clustermgr.dialects.slurm.steps.nodes"
    yield f'[ "$NODE_RANK" = 0 ] || {{ trap "" USR1 USR2; exec {helper} wait; }}'
    yield f"SLURM_JOB_NODELIST=$({helper} list) || exit"
    yield f"unset {' '.join(ONE_COPY_PER_NODE)}"
    for name in RENDEZVOUS:  # the node would replace the submitter's own
        if (value := submission.env.pop(name, None)) is not None:
            yield f"export {name}={shlex.quote(value)}"


def _streams(submission: Submission, options: Options) -> list[str]:
    """The node opens the files where it can, so that `clustermgr logs` has the output too."""
    usual = "slurm-%A_%a.out" if submission.variables else "slurm-%j.out"
    output, error, source = (_file(options, name) for name in ("output", "error", "input"))
    output = output or usual
    error = error or output
    appends = options.get("open-mode", "t").lower().startswith("a")
    fields = [p for p in patterns.parts(output + error + source) if isinstance(p, Field)]
    is_late = any(letter == "N" or (width and letter in "AaJj") for letter, width in fields)
    if not (appends or is_late or submission.nodes > 1):
        submission.stdout, submission.stderr = _path(output, submission), _path(error, submission)
        submission.stdin = _path(source, submission) if source else None
        return []
    lines = []
    for name, pattern in ((stored.OUTPUT, output), (stored.ERROR, error)):
        submission.attributes[name] = json.dumps(pattern, ensure_ascii=False)
    for descriptor, pattern in ((1, output), *[(2, error)] * (error != output)):
        word = _shell_word(pattern, submission)
        lines += [f'mkdir -p -- "$(dirname -- {word})"', *[f": > {word}"] * (not appends)]
        lines += [f"exec {descriptor}>> {word} || exit"]
    lines += ["exec 2>&1"] * (error == output)
    return [*lines, f"exec < {_shell_word(source, submission)} || exit"] if source else lines


def _file(options: Options, name: str) -> str:
    text = options.get(name, "")
    return os.devnull if text.lower() == "none" else text


def _value(letter: str, submission: Submission) -> str:
    return {
        **dict.fromkeys("jJ", submission.env["SLURM_JOB_ID"]),
        **dict.fromkeys("nt", "0"),
        "A": placeholder("cluster"),
        "a": placeholder(stored.TASK) if submission.variables else patterns.NO_TASK,
        "s": "batch",
        "u": submission.env["SLURM_JOB_USER"],
        "x": submission.env["SLURM_JOB_NAME"],
    }[letter]


def _path(pattern: str, submission: Submission) -> str:
    return "".join(
        _value(part.letter, submission).zfill(part.width)
        if isinstance(part, Field)
        else literal(part)
        for part in patterns.parts(pattern)
    )


def _shell_word(pattern: str, submission: Submission) -> str:
    def word(field: Field) -> str:
        if field.letter == "N":
            return '"$SLURMD_NODENAME"'
        value = shlex.quote(_value(field.letter, submission))
        return f'"$(printf %0{field.width}d {value})"' if field.width else value

    return "".join(
        word(part) if isinstance(part, Field) else shlex.quote(literal(part))
        for part in patterns.parts(pattern)
    )
