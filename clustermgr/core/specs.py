"""What a submission says: the form that clients send, the server stores and agents run."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from clustermgr.core.placeholders import VARIABLE_NAME, fill
from clustermgr.core.sharing import Origin
from clustermgr.core.signals import SignalName

MAX_JOBS = 1_000_000
MAX_VARIABLES = 200
MAX_SECONDS = 10 * 365 * 86400
MAX_MIB = 2**30

Name = Annotated[str, Meta(min_length=1, max_length=255)]
PathText = Annotated[str, Meta(min_length=1, max_length=4096)]
Expression = Annotated[str, Meta(min_length=1, max_length=16_384)]
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Mib = Annotated[int, Meta(ge=1, le=MAX_MIB)]
Seconds = Annotated[int, Meta(ge=1, le=MAX_SECONDS)]
JobCount = Annotated[int, Meta(ge=1, le=MAX_JOBS)]
JobIndex = Annotated[int, Meta(ge=0, lt=MAX_JOBS)]
ClusterIds = Annotated[list[Annotated[int, Meta(ge=1, lt=10**18)]], Meta(max_length=1000)]
LimitName = Literal[
    "as", "core", "cpu", "data", "fsize", "memlock", "msgqueue", "nofile", "nproc", "sigpending",
    "stack",
]  # fmt: skip
UNLIMITED = -1


class Strict(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt field is an error, and only what was set is sent or stored."""


class Transfer(StrEnum):
    """Whether a job starts in the submitter's folder or in a scratch folder."""

    NEVER = "never"  # in the folder, and so only on nodes that share it
    ALWAYS = "always"  # in a scratch folder
    IF_NEEDED = "if_needed"  # in the folder where it is shared, in a scratch folder elsewhere
    AUTO = "auto"  # admission turns this into NEVER if any node shares the folder


class ReturnOutputs(StrEnum):
    ON_EXIT = "on_exit"
    ON_SUCCESS = "on_success"
    ON_EXIT_OR_EVICT = "on_exit_or_evict"


class OutputMode(StrEnum):
    """What becomes of the files named for stdout and stderr when an attempt starts."""

    REPLACE = "replace"  # every attempt empties them, as in HTCondor
    CONTINUE = "continue"  # the first attempt empties them, and later ones add to them


class Input(Strict):
    """A file to put in the scratch folder. With neither digest nor URL, an empty folder."""

    name: PathText  # relative to the scratch folder
    digest: Name | None = None  # SHA-256 of an upload, or a placeholder for one
    url: PathText | None = None
    executable: bool = False


class Policy(Strict):
    """HTCondor's exit and periodic policies, as ClassAd expressions over the job."""

    retry_until: Expression | None = None
    on_exit_remove: Expression | None = None
    on_exit_hold: Expression | None = None
    on_exit_hold_reason: Expression | None = None
    on_exit_hold_subcode: Expression | None = None
    periodic_hold: Expression | None = None
    periodic_hold_reason: Expression | None = None
    periodic_hold_subcode: Expression | None = None
    periodic_release: Expression | None = None
    periodic_remove: Expression | None = None
    hold_on_time_limit: bool = False  # as allowed_execute_duration does, instead of failing
    retry_memory_mib: Mib | None = None  # run again with this much after running out


class JobSpec(Strict, kw_only=True):
    """One job. Text in the first two sections may hold placeholders."""

    # Stored specs omit defaults, so no default may change. A new field needs an ability.

    # What runs
    command: Annotated[list[str], Meta(min_length=1, max_length=100_000)]
    env: dict[str, str] = {}
    image: PathText | None = None
    interactive: bool = False  # it has a terminal to attach to, and is never run again by itself
    idle_seconds: Seconds | None = None  # it ends once unused and not computing for so long
    at_home: bool = False  # in its owner's home, with that account's own environment under `env`
    literal: bool = False  # `$$(...)` is plain text, not one of HTCondor's late macros
    umask: Annotated[int, Meta(ge=0, le=0o777)] | None = None  # None: the node's
    limits: dict[LimitName, Annotated[int, Meta(ge=UNLIMITED)]] = {}  # soft ones, as for `ulimit`

    # Where its files are. Relative paths start at `folder`.
    folder: PathText | None = None  # absolute, on the submitter's machine; None means scratch
    origin: Origin | None = None
    transfer: Transfer = Transfer.AUTO
    stdin: PathText | None = None
    stdout: PathText | None = None
    stderr: PathText | None = None
    output_mode: OutputMode = OutputMode.REPLACE
    log: PathText | None = None  # HTCondor's event log, which the client writes
    # In a scratch folder, these are the inputs that stand in for command[0] and stdin.
    executable_input: PathText | None = None
    stdin_input: PathText | None = None
    inputs: Annotated[list[Input], Meta(max_length=100_000)] = []
    outputs: list[PathText] | None = None  # None: every new or changed top-level file
    return_folders: bool = False  # with no `outputs`, what is new in subfolders comes back too
    output_remaps: dict[PathText, PathText] = {}
    preserve_relative_paths: bool = False
    return_outputs: ReturnOutputs = ReturnOutputs.ON_EXIT
    # Carried from one attempt's scratch folder to the next.
    checkpoint: Annotated[list[PathText], Meta(max_length=1000)] = []

    # What it needs, on each of its nodes
    cpus: Annotated[int, Meta(ge=1, le=100_000)] = 1
    memory_mib: Mib | None = None  # None books the queue's default, and sets no limit
    gpus: Annotated[int, Meta(ge=0, le=1000)] = 0
    gpu_memory_mib: Mib | None = None
    gpu_share_mib: Mib | None = None  # it books so much of one GPU's memory, and no whole GPU
    gpu_model: Name | None = None  # part of its GPUs' model name, in any letter case
    disk_mib: Mib | None = None
    nodes: Annotated[int, Meta(ge=1, le=1000)] = 1
    time_limit_seconds: Seconds | None = None
    grace_seconds: Annotated[int, Meta(ge=0, le=86400)] = 10

    # Where and when it may run
    queue: Name | None = None
    label: Name | None = None
    host: Name | None = None
    priority: Annotated[int, Meta(ge=-1_000_000, le=1_000_000)] | None = None  # None: the queue's
    requirements: Expression | None = None
    rank: Expression | None = None
    attributes: Annotated[dict[Name, Expression], Meta(max_length=1000)] = {}  # `+Name = ...`
    hold: bool = False
    begin_at: Annotated[int, Meta(ge=0, le=32_503_680_000)] | None = None  # in epoch seconds
    # It is held if it has not started so long after that.
    begin_window_seconds: Annotated[int, Meta(ge=0, le=MAX_SECONDS)] | None = None
    preemptible: bool = False  # runs only on idle room, outside caps and shares, and gives way
    # How many it takes of the cluster's shared limits, such as licences.
    uses: Annotated[dict[Name, Annotated[int, Meta(ge=1, le=10**6)]], Meta(max_length=100)] = {}

    # How it is stopped
    warning_signal: SignalName | None = None  # sent `warning_seconds` before we mean to stop it
    warning_seconds: Seconds = 60
    warn_first_only: bool = False  # its first process, and not all of those that catch the signal
    stop_signal: SignalName | None = None  # instead of TERM. The next two fall back on it
    remove_signal: SignalName | None = None
    hold_signal: SignalName | None = None

    # What happens when it ends
    retries: Annotated[int, Meta(ge=0, le=10_000)] = 0
    requeue: bool = True
    success_exit_code: Annotated[int, Meta(ge=0, le=255)] = 0
    # It says "I have saved: run me again". If set, only such an exit replaces the checkpoint.
    checkpoint_exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    # After running out of memory, it runs again with so many times as much.
    retry_memory_factor: Annotated[float, Meta(gt=1, le=100)] | None = None
    requeue_on_timeout: Annotated[int, Meta(ge=0, le=10_000)] = 0  # they use no retry
    policy: Policy | None = None


DEFAULT_SPEC = JobSpec(command=[""])


class Change(Strict):
    """The JobSpec fields in which jobs first to last differ from the submission's."""

    first: JobIndex
    last: JobIndex
    fields: dict[str, Any]


class Source(Strict):
    """Where inputs were read, so that a dependent can get what its parents have since put there."""

    name: Annotated[str, Meta(max_length=4096)]  # a file or folder in the scratch folder; "": all
    path: PathText  # absolute, on the submitter's machine. It may not exist yet.
    first: JobIndex = 0  # the jobs that send it
    last: JobIndex | None = None


class After(Strict):
    """Jobs first to last of another job cluster, or all of them, and what they must come to."""

    cluster: Annotated[int, Meta(ge=1, lt=10**18)]
    first: JobIndex | None = None
    last: JobIndex | None = None
    until: Literal["success", "end", "failure", "each"] = "success"  # each: job N for its job N


class Submission(JobSpec, kw_only=True):
    """A job cluster: what its jobs share, then how they differ."""

    name: Annotated[str, Meta(max_length=255)] = ""
    # From `job-clusters/new-id/`, for jobs whose text is worked out from it.
    id: Annotated[int, Meta(ge=1, lt=10**18)] | None = None
    count: JobCount | None = None  # None: one job per item, or one job
    variables: Annotated[
        list[Annotated[str, Meta(pattern=f"^{VARIABLE_NAME}$", max_length=255)]],
        Meta(max_length=MAX_VARIABLES),
    ] = []  # a name that starts with _ is filled in like the rest, but not shown
    items: Annotated[list[list[str]], Meta(max_length=MAX_JOBS)] = []  # each job's values
    changes: Annotated[list[Change], Meta(max_length=MAX_JOBS)] = []  # ascending, disjoint
    files: Annotated[list[Digest], Meta(max_length=MAX_JOBS)] = []  # behind digest placeholders
    max_running: JobCount | None = None
    after: ClusterIds = []
    after_any: ClusterIds = []
    waits_for: Annotated[list[After], Meta(max_length=1000)] = []  # what those two cannot say
    sources: Annotated[list[Source], Meta(max_length=100_000)] = []
    sources_age_seconds: Annotated[float, Meta(ge=0, le=MAX_SECONDS)] = 0  # since they were read
    # An interactive job whose folder no node has starts at home, with only these of its `env`.
    kept_at_home: Annotated[list[str], Meta(max_length=100_000)] = []
    # When to tell its owner. None: as their account says.
    notify: Annotated[list[Literal["start", "fail", "end"]], Meta(max_length=3)] | None = None
    notify_user: Annotated[str, Meta(max_length=254)] = ""  # a mail address, in place of their own
    application_type: Annotated[str, Meta(min_length=1, max_length=20)] = "BATCH"
    tags: Annotated[
        list[Annotated[str, Meta(min_length=1, max_length=100)]], Meta(max_length=10)
    ] = []

    @property
    def size(self) -> int:
        return self.count or len(self.items) or 1

    @property
    def shared(self) -> JobSpec:
        return JobSpec(**{name: getattr(self, name) for name in JobSpec.__struct_fields__})


def changed(spec: JobSpec, fields: Mapping[str, Any] | None) -> JobSpec:
    """The spec with some fields, given as plain JSON, replaced and checked."""
    if not fields:
        return spec
    part = msgspec.convert({"command": [""], **fields}, JobSpec)
    return msgspec.structs.replace(spec, **{name: getattr(part, name) for name in fields})


FILLED_FIELDS = (
    *("command", "env", "image", "folder", "stdin", "stdout", "stderr", "log"),
    *("executable_input", "stdin_input", "inputs", "outputs", "output_remaps", "checkpoint"),
)


def filled(spec: JobSpec, *, cluster: int, index: int, values: Mapping[str, str]) -> JobSpec:
    """The spec as one job runs it, with no placeholder left."""

    def walk(value: Any) -> Any:
        match value:
            case str() if "{" in value:
                return fill(value, cluster=cluster, index=index, values=values)
            case list():
                return [walk(entry) for entry in value]
            case dict():
                return {walk(key): walk(entry) for key, entry in value.items()}
            case Input():
                return msgspec.structs.replace(
                    value, name=walk(value.name), digest=walk(value.digest), url=walk(value.url)
                )
        return value

    present = {name: walk(value) for name in FILLED_FIELDS if (value := getattr(spec, name))}
    return msgspec.structs.replace(spec, **present)
