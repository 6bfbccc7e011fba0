"""What a submission must satisfy beyond its types. The server trusts no client to have checked."""

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePosixPath

import msgspec

from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import parse
from clustermgr.core.specs import JobSpec, Submission

# Linux refuses more than 2 MiB of arguments and environment; the rest is room for inputs.
MAX_SPEC_BYTES = 32 * 2**20
MAX_FILLED_CHARACTERS = 32 * 2**20


def check_submission(submission: Submission) -> None:
    """Check what is not part of a JobSpec."""
    size, items, width = submission.size, submission.items, len(submission.variables)
    if (items or width) and len(items) != size:
        raise BadInput(f"There are {size:,} jobs, but {len(items):,} items.", field="items")
    if any(len(item) != width for item in items):
        raise BadInput(f"Each item needs {width} values, one per variable.", field="items")
    if "\0" in "".join(chain.from_iterable(items)):
        raise BadInput("A sweep value holds a NUL character.", field="items")
    names = ["index", "cluster", *submission.variables]
    if len(set(names)) < len(names):
        raise BadInput(
            'Variables need different names, other than "index" and "cluster".', field="variables"
        )
    for field in ("name", "application_type", "tags", "variables", "files"):
        _refuse_nul(field, getattr(submission, field))
    _check_sources(submission)
    # No job's text can outgrow this when filled, since each placeholder starts with a brace.
    shared = msgspec.json.encode(submission.shared).count(b"{")
    own = max((msgspec.json.encode(c.fields).count(b"{") for c in submission.changes), default=0)
    longest = max(map(len, chain.from_iterable(items)), default=0)
    if (shared + own) * longest > MAX_FILLED_CHARACTERS:
        raise BadInput(
            f"{shared + own:,} placeholders and a sweep value of {longest:,} characters could make "
            f"a job larger than {MAX_FILLED_CHARACTERS // 2**20} MiB. Put long values in files.",
            field="items",
        )
    end = -1
    for change in submission.changes:
        if not end < change.first <= change.last < size:
            raise BadInput(
                f"Changes must name ranges of jobs 0 to {size - 1:,} in ascending order, "
                f"with no overlap; {change.first} to {change.last} does not.",
                field="changes",
            )
        end = change.last


def _check_sources(submission: Submission) -> None:
    if submission.sources and not (
        submission.after or submission.after_any or submission.waits_for
    ):
        raise BadInput("Sources are for jobs that wait for others.", field="sources")
    for source in submission.sources:
        _refuse_nul("sources", [source.name, source.path])
        if not source.path.startswith(("/", "{")):
            raise BadInput(f'The source "{source.path}" must be an absolute path.', field="sources")
        _refuse_escape("sources", source.name)


def _refuse_escape(field: str, name: str) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise BadInput(f'The input "{name}" leaves the job\'s folder.', field=field)


def check_spec(spec: JobSpec) -> None:
    fields = msgspec.to_builtins(spec)
    if len(msgspec.json.encode(fields)) > MAX_SPEC_BYTES:
        raise BadInput(f"A job's description may take {MAX_SPEC_BYTES // 2**20} MiB at most.")
    for field, value in fields.items():
        _refuse_nul(field, value)
    if not spec.command[0]:
        raise BadInput("The command is empty.", field="command")
    for name in spec.env:
        if not name or "=" in name:
            raise BadInput(f'"{name}" cannot name an environment variable.', field="env")
    if spec.folder and not spec.folder.startswith(("/", "{")):
        raise BadInput(f'The folder "{spec.folder}" must be an absolute path.', field="folder")
    for entry in spec.inputs:
        _refuse_escape("inputs", entry.name)
        if entry.url and not entry.url.lower().startswith(("http://", "https://", "{")):
            raise BadInput(f'Only HTTP(S) can be fetched, not "{entry.url}".', field="inputs")
    for name in spec.checkpoint:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise BadInput(f'The checkpoint "{name}" leaves the job\'s folder.', field="checkpoint")
    for field, text in _expressions(spec):
        try:
            parse(text)
        except BadInput as error:
            raise BadInput(f"{field}: {error}", field=field) from None


def check_terms(spec: JobSpec) -> None:
    """Refuse settings that cancel one another. It takes a whole spec, not a change to one."""
    if spec.checkpoint_exit_code == spec.success_exit_code:
        message = f"Exit code {spec.success_exit_code} cannot mean both a checkpoint and success."
        raise BadInput(message, field="checkpoint_exit_code")
    if spec.warning_signal in ("KILL", "STOP"):
        message = f"No program can catch {spec.warning_signal}. Warn with one such as USR1."
        raise BadInput(message, field="warning_signal")
    if spec.warning_signal and spec.warning_seconds >= (spec.time_limit_seconds or math.inf):
        message = "The warning would come before the job starts. Make it less than the time limit."
        raise BadInput(message, field="warning_seconds")
    if spec.begin_window_seconds is not None and spec.begin_at is None:
        raise BadInput("A window needs a time to begin.", field="begin_window_seconds")
    if spec.gpu_share_mib and spec.gpus:
        raise BadInput("Ask for whole GPUs or for a share of one, not both.", field="gpu_share_mib")
    if spec.gpu_model is not None and not (spec.gpus or spec.gpu_share_mib):
        message = "A GPU model needs GPUs. Ask for whole ones, or for a share of one."
        raise BadInput(message, field="gpu_model")
    if spec.idle_seconds and not spec.interactive:
        raise BadInput("Only an interactive job counts as idle.", field="idle_seconds")
    if spec.interactive:
        reruns = (
            spec.retries or spec.requeue_on_timeout or spec.checkpoint or spec.retry_memory_factor
        )
        if reruns or spec.checkpoint_exit_code is not None:
            message = "An interactive job is not run again, so it takes no retries or checkpoints."
            raise BadInput(message, field="interactive")


def _expressions(spec: JobSpec) -> Iterator[tuple[str, str]]:
    policy = msgspec.structs.asdict(spec.policy) if spec.policy else {}
    named = {"requirements": spec.requirements, "rank": spec.rank, **policy}
    yield from ((field, text) for field, text in named.items() if isinstance(text, str))
    yield from (("attributes", text) for text in spec.attributes.values())


def _refuse_nul(field: str, value: object) -> None:
    """No process can be given one, and PostgreSQL cannot store it."""
    match value:
        case str() if "\0" in value:
            raise BadInput(f"{field} holds a NUL character.", field=field)
        case list() | tuple():
            for entry in value:
                _refuse_nul(field, entry)
        case dict():
            _refuse_nul(field, [*value, *value.values()])
